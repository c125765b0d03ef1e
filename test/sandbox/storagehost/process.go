package storagehost

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubepve/kubepve/test/sandbox/child"
)

// startDeadline is long because a guest boots slowly on a busy machine.
const startDeadline = 5 * time.Minute

// process is a server that says in its log when it is ready.
type process struct{ *child.Process }

func startProcess(cmd *exec.Cmd, log string) (*process, error) {
	started, err := child.Start(cmd, log)
	if err != nil {
		return nil, err
	}
	return &process{started}, nil
}

// await returns the rest of the first log line that holds marker. If there
// will be none, it stops the process.
func (p *process) await(ctx context.Context, marker string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, startDeadline)
	defer cancel()
	name := filepath.Base(p.Cmd.Path)
	for {
		_, rest, _ := strings.Cut(p.Output(), marker)
		if line, _, whole := strings.Cut(rest, "\n"); whole {
			return strings.TrimSpace(line), nil
		}
		select {
		case <-p.Exited:
			return "", fmt.Errorf("%s ended while starting:\n%s", name, p.Output())
		case <-ctx.Done():
			p.Kill()
			return "", fmt.Errorf("waiting for %s, whose log is %s: %w", name, p.Log, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}
