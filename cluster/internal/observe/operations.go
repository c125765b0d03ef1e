package observe

import (
	"context"
	"fmt"

	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/snapshot"
)

// ReadOperations reads the restores, moves and quiesced snapshots that have not ended, if Kubernetes answers.
func (c *Clients) ReadOperations(ctx context.Context, o *state.Cluster) error {
	if o.KubeErr != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	operations, err := snapshot.Unfinished(ctx, c.Kube.Config, snapshot.WithCommands(c.Want.Commands))
	if err != nil {
		return fmt.Errorf("looking for unfinished moves: %w", err)
	}
	for _, op := range operations {
		one := state.Operation{Claim: op.Namespace + "/" + op.Claim, Kind: string(op.Kind), FinishCommand: op.FinishCommand}
		if !op.Aborting {
			one.From, one.To = op.FromHost, op.ToHost
		}
		o.Operations = append(o.Operations, one)
	}
	return nil
}
