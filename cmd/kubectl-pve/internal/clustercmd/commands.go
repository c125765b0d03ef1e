// Package clustercmd holds the commands that act on a cluster file.
package clustercmd

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/yamlfile"
	"github.com/kubepve/kubepve/progress"
)

// Commands returns the commands, in the order in which one meets them.
func Commands(sh *shell.Shell) []*cobra.Command {
	return []*cobra.Command{
		planCommand(sh), applyCommand(sh), statusCommand(sh), kubeconfigCommand(sh), talosconfigCommand(sh),
		inventoryCommand(sh), nodeCommand(sh), hostCommand(sh), stopCommand(sh), startCommand(sh), etcdCommand(sh), destroyCommand(sh), renderCommand(sh),
		importCommand(sh), adoptCommand(sh), releaseCommand(sh),
	}
}

// source is the file that a command acts on, and the flags that complete it.
type source struct {
	sh      *shell.Shell
	cmd     *cobra.Command
	path    string
	proxmox *connect.Proxmox
	// eraseDisks is set only by commands that take the flag.
	eraseDisks []string
	// planOnly is set by plan, and planID by apply if it was given one.
	planOnly bool
	planID   string
	// onEvent is set only while a progress display is up.
	onEvent progress.Func
}

func addSource(sh *shell.Shell, cmd *cobra.Command) *source {
	s := addOfflineSource(sh, cmd)
	s.proxmox = connect.AddProxmoxFlags(cmd)
	return s
}

// addOfflineSource is for a command that does not ask Proxmox.
func addOfflineSource(sh *shell.Shell, cmd *cobra.Command) *source {
	s := &source{sh: sh, cmd: cmd, proxmox: &connect.Proxmox{}}
	shell.AddFileFlag(cmd, &s.path)
	connect.Mark(cmd.Flag("filename"))
	return s
}

func (s *source) addEraseFlag() {
	s.cmd.Flags().StringSliceVar(&s.eraseDisks, "erase-disks", nil, "let the plan erase the extra disks of this `NODE`; repeat it for more")
}

// explain adds the flag that overrides a refusal to erase disks.
func explain(err error) error {
	var flags []string
	undo := ""
	var visit func(error)
	visit = func(err error) {
		if list, ok := err.(interface{ Unwrap() []error }); ok {
			for _, one := range list.Unwrap() {
				visit(one)
			}
		} else if refusal, ok := errors.AsType[*cluster.EraseError](err); ok {
			flags = append(flags, "--erase-disks "+refusal.Node)
			if !refusal.Requested {
				undo = "undo that edit, or "
			}
		}
	}
	if visit(err); len(flags) == 0 {
		return err
	}
	return fmt.Errorf("%w\n%scopy the data elsewhere and add %s", err, undo, strings.Join(flags, " "))
}

func (s *source) read() (*spec.File, error) {
	r, name, err := s.sh.Open(s.path)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := yamlfile.ReadAll(r)
	if err != nil {
		return nil, err
	}
	return spec.Parse(name, data)
}

// lookup finds paths beside the file, or for standard input in the working directory.
func (s *source) lookup() spec.Lookup {
	return spec.Lookup{Dir: filepath.Dir(s.path), Env: s.sh.LookupEnv, SOPS: spec.SOPSProgram(s.cmd.Context())}
}

func (s *source) cluster() (*cluster.Cluster, error) {
	file, err := s.read()
	if err != nil {
		return nil, err
	}
	if file.Cluster == nil {
		return nil, fmt.Errorf("%s is of kind %s, and this command needs a %s", s.path, spec.KindProxmoxCSI, spec.KindCluster)
	}
	return s.open(file.Cluster)
}

func (s *source) open(file *spec.Cluster) (*cluster.Cluster, error) {
	if err := s.proxmox.Complete(s.sh, &file.Spec.Proxmox.Connection); err != nil {
		return nil, err
	}
	return cluster.New(file, cluster.Options{
		Lookup: s.lookup(), ChartCache: s.sh.ChartCache(), Proxmox: connect.ProxmoxOptions(s.sh), OnEvent: s.report,
		Commands: connect.ClusterCommands(s.cmd, file.Metadata.Name), EraseDisks: s.eraseDisks, PlanOnly: s.planOnly,
	})
}

func (s *source) report(e progress.Event) {
	if s.onEvent != nil {
		s.onEvent(e)
	}
}

// withProgress shows events while work runs.
func (s *source) withProgress(work func() error) error {
	onEvent, stop := s.sh.Progress()
	defer stop()
	s.onEvent = onEvent
	return work()
}
