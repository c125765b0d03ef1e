package controlplane

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/kubepve/kubepve/test/sandbox/child"
	"github.com/kubepve/kubepve/test/tools"
)

type process struct {
	*child.Process
	name string
}

func startProcess(dir, name string, args []string) (*process, error) {
	program, err := tools.Program(name)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, args...)
	// Memory is traded for CPU, and no proxy setting is inherited.
	cmd.Dir, cmd.Env = dir, []string{"GOGC=400"}
	started, err := child.Start(cmd, filepath.Join(dir, name+".log"))
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	return &process{started, name}, nil
}

func (p *process) logTail() string {
	log := p.Output()
	return log[max(0, len(log)-2000):]
}
