package clustercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/existing"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
)

// proposal is a plan for either kind of file, and the way to carry it out.
type proposal struct {
	*cluster.Plan
	// Context is empty for a Cluster file, which needs no kubeconfig.
	Context string `json:"context,omitempty"`

	apply func(context.Context) (*change.Result, error)
	// again plans what a partial plan could not see.
	again func(context.Context) (proposal, error)
}

func propose(c *cluster.Cluster, plan *cluster.Plan) proposal {
	return proposal{
		Plan:  plan,
		apply: func(ctx context.Context) (*change.Result, error) { return c.Apply(ctx, plan) },
		again: func(ctx context.Context) (proposal, error) {
			rest, err := c.Plan(ctx)
			return propose(c, rest), explain(err)
		},
	}
}

func (s *source) plan(ctx context.Context, kube *connect.Kube) (proposal, error) {
	file, err := s.read()
	if err != nil {
		return proposal{}, err
	}
	if file.ProxmoxCSI != nil {
		return s.planExisting(ctx, file.ProxmoxCSI, kube)
	}
	if err := kube.Unused("with a Cluster file, whose cluster is reached with its own secrets"); err != nil {
		return proposal{}, err
	}
	c, err := s.open(file.Cluster)
	if err != nil {
		return proposal{}, err
	}
	plan, err := c.Plan(ctx)
	return propose(c, plan), explain(err)
}

func (s *source) planExisting(ctx context.Context, file *spec.ProxmoxCSI, kube *connect.Kube) (proposal, error) {
	if err := s.proxmox.Complete(s.sh, &file.Spec.Proxmox); err != nil {
		return proposal{}, err
	}
	if err := shell.Unused(s.cmd, "with a ProxmoxCSI file, which names the driver's namespace", "namespace"); err != nil {
		return proposal{}, err
	}
	if err := shell.Unused(s.cmd, "with a ProxmoxCSI file, which has no nodes", "erase-disks"); err != nil {
		return proposal{}, err
	}
	target, err := kube.Cluster(s.sh)
	if err != nil {
		return proposal{}, err
	}
	c, err := existing.New(file, target.Config, existing.Options{
		Lookup: s.lookup(), ChartCache: s.sh.ChartCache(), Proxmox: connect.ProxmoxOptions(s.sh), OnEvent: s.report,
		Commands: target.Commands, PlanOnly: s.planOnly,
	})
	if err != nil {
		return proposal{}, err
	}
	plan, err := c.Plan(ctx)
	if err != nil {
		return proposal{}, err
	}
	return proposal{
		Plan: &cluster.Plan{
			Cluster: plan.Cluster, ID: plan.ID, Server: target.Server, Proxmox: file.Spec.Proxmox.Endpoints, Steps: plan.Steps, Warnings: plan.Warnings, Rights: plan.Rights,
		},
		Context: target.Context,
		apply:   func(ctx context.Context) (*change.Result, error) { return c.Apply(ctx, plan) },
	}, nil
}

// changer is what the commands that change a cluster have in common.
type changer struct {
	*source
	output *shell.Output
	yes    bool
	// askName has the user type the cluster's name, for what cannot be undone.
	askName bool
}

func addChanger(sh *shell.Shell, cmd *cobra.Command) *changer {
	c := &changer{source: addSource(sh, cmd), output: shell.AddOutputFlag(cmd)}
	shell.AddYesFlag(cmd, &c.yes)
	return c
}

// outcome is the result of a command that changes a cluster.
type outcome struct {
	Cluster string `json:"cluster"`
	*change.Result
	Kept     []cluster.Kept `json:"kept,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
}

// run plans for a Cluster file, and carries the plan out.
func (c *changer) run(ctx context.Context, question string, plan func(*cluster.Cluster) (*cluster.Plan, error)) error {
	target, err := c.cluster()
	if err != nil {
		return err
	}
	planned, err := plan(target)
	if err != nil {
		return explain(err)
	}
	return c.carryOut(ctx, propose(target, planned), question)
}

// carryOut applies a plan, and prints what was done, after a failure too.
func (c *changer) carryOut(ctx context.Context, p proposal, question string) error {
	result, err := c.askAndApply(ctx, p, question)
	if err == nil && p.Partial {
		var rest proposal
		if rest, err = p.again(ctx); err == nil && c.planID != "" && len(rest.Steps) > 0 {
			err = fmt.Errorf("plan %s is done, and now that the cluster is up there is more to do: plan again", p.ID)
		} else if err == nil {
			var more *change.Result
			if more, err = c.askAndApply(ctx, rest, question); more != nil {
				result = &change.Result{
					Done: append(result.Done, more.Done...), Unfinished: more.Unfinished,
					Warnings: append(result.Warnings, more.Warnings...), Backup: cmp.Or(result.Backup, more.Backup),
				}
			}
		}
	}
	if result == nil {
		return err
	}
	return errors.Join(err, c.output.Print(c.sh.Out, outcome{p.Cluster, result, p.Kept, p.Warnings}, func(io.Writer) error { return nil }))
}

// askAndApply returns a nil result if it never came to applying.
func (c *changer) askAndApply(ctx context.Context, p proposal, question string) (*change.Result, error) {
	shown := c.sh.Out
	if c.output.Structured() {
		shown = c.sh.Err
	}
	if err := printPlan(c.sh, shown, p); err != nil {
		return nil, err
	}
	if len(p.Steps) == 0 {
		return p.apply(ctx)
	}
	if err := c.confirm(ctx, question, p.Cluster); err != nil {
		return nil, err
	}
	fmt.Fprintln(shown)
	start := time.Now()
	var result *change.Result
	err := c.withProgress(func() (err error) {
		result, err = p.apply(ctx)
		return err
	})
	c.printResult(shown, p.Plan, result, time.Since(start), err)
	return result, err
}

func (c *changer) confirm(ctx context.Context, question, name string) error {
	if c.askName {
		return c.sh.ConfirmName(ctx, c.yes, question, name)
	}
	return c.sh.Confirm(ctx, c.yes, question)
}
