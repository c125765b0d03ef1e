// Package child runs servers that end with the program that started them.
package child

import (
	"os"
	"os/exec"
	"runtime"
)

// Process is a server whose output goes to a log file.
type Process struct {
	Cmd *exec.Cmd
	Log string
	// Exited is closed when it has ended.
	Exited <-chan struct{}
}

// Start runs cmd. On Linux the kernel kills it if this program dies.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = endWithParent()

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The kernel kills the child when the thread that forked it ends, so
		// this goroutine keeps that thread for as long as the child runs.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // It ends by being killed; the caller reports an early end.
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &Process{Cmd: cmd, Log: log, Exited: exited}, nil
}

// Output returns what it has written so far.
func (p *Process) Output() string {
	data, _ := os.ReadFile(p.Log) // A log that cannot be read has no news.
	return string(data)
}

// Kill skips a graceful shutdown, which can take many seconds, and waits for the end.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill() // It may have ended already.
	<-p.Exited
}
