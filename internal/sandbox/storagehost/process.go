package storagehost

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// startDeadline is long because a guest boots slowly on a busy machine.
const startDeadline = 5 * time.Minute

// process is a server whose output goes to a log file.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func startProcess(cmd *exec.Cmd, log string) (*process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = endWithParent()

	p := &process{cmd: cmd, log: log, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel takes the thread that started a child for its parent.
		runtime.LockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // It ends by being killed; await reports an early end.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// await returns the rest of the first log line that holds marker. If there
// will be none, it stops the process.
func (p *process) await(ctx context.Context, marker string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, startDeadline)
	defer cancel()
	name := filepath.Base(p.cmd.Path)
	for {
		_, rest, _ := strings.Cut(p.output(), marker)
		if line, _, whole := strings.Cut(rest, "\n"); whole {
			return strings.TrimSpace(line), nil
		}
		select {
		case <-p.exited:
			return "", fmt.Errorf("%s ended while starting:\n%s", name, p.output())
		case <-ctx.Done():
			p.stop()
			return "", fmt.Errorf("waiting for %s, whose log is %s: %w", name, p.log, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (p *process) output() string {
	data, _ := os.ReadFile(p.log) // A log that cannot be read has no news.
	return string(data)
}

func (p *process) stop() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
}
