package controlplane

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/kubepve/kubepve/internal/tools"
)

type process struct {
	name, log string
	cmd       *exec.Cmd
	done      chan struct{}
}

func startProcess(dir, name string, args []string) (*process, error) {
	program, err := tools.Program(name)
	if err != nil {
		return nil, err
	}
	p := &process{name: name, log: filepath.Join(dir, name+".log"), done: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	p.cmd = exec.Command(program, args...)
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	// Memory is traded for CPU, and no proxy setting is inherited.
	p.cmd.Env = []string{"GOGC=400"}
	dieWithParent(p.cmd)

	started := make(chan error)
	go func() {
		// The kernel kills the child when the thread that forked it ends, so
		// this goroutine keeps that thread for as long as the child runs.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			_ = p.cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	return p, nil
}

// kill skips a graceful shutdown, which takes the API server many seconds.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

func (p *process) logTail() []byte {
	log, _ := os.ReadFile(p.log)
	return log[max(0, len(log)-2000):]
}
