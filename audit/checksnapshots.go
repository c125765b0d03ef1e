package audit

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/duration"
)

func checkSnapshots(e *examination) {
	for _, v := range e.followable() {
		if v.claim == nil || slices.Contains(e.options.WithoutSnapshots, v.claim.Namespace) || e.now.Sub(v.claim.CreationTimestamp.Time) <= e.options.SnapshotAge {
			continue
		}
		evidence := "it has none"
		switch {
		case !v.snapshotsKnown:
			e.blind(e.snapshots.err)
			continue
		case v.newest != nil && e.now.Sub(v.newest.Created) <= e.options.SnapshotAge:
			continue
		case v.newest != nil:
			evidence = fmt.Sprintf("the newest, %s, is %s old", v.newest.Name, duration.HumanDuration(e.now.Sub(v.newest.Created)))
		}
		e.found(Finding{
			Severity: Warning, Subject: v.name(), Summary: "the claim has no snapshot from the last " + duration.HumanDuration(e.options.SnapshotAge),
			Evidence: []string{evidence}, Mend: e.commands.Plugin("snapshot create", v.copyArgs()...),
		})
	}
}

// copyArgs are those of a command that snapshots or backs up the volume's claim.
func (v *volume) copyArgs() []string {
	args := []string{"-n", v.claim.Namespace, v.claim.Name}
	if v.handle.Format() != "" && len(v.attachments) > 0 {
		args = append(args, "--quiesce") // A file in use cannot be copied at one moment.
	}
	return args
}

func checkOperations(fenced bool) func(*examination) {
	return func(e *examination) {
		if e.operations.err != nil {
			e.blind(fmt.Errorf("reading the journals of restores: %w", e.operations.err))
		}
		for _, op := range e.operations.value {
			if op.Fenced != fenced {
				continue
			}
			f := Finding{
				Severity: Warning, Subject: op.Namespace + "/" + op.Claim, Summary: fmt.Sprintf("a %s of the claim is unfinished", op.Kind),
				Evidence: []string{
					fmt.Sprintf("it is at %s with snapshot %s; %s last worked on it %s ago, and may still be running",
						op.Phase, op.Snapshot, op.Holder, duration.HumanDuration(e.now.Sub(op.Updated))),
					"to roll it back instead: " + op.AbortCommand,
				},
				Mend: op.FinishCommand, link: LinkClaim,
			}
			if !slices.ContainsFunc(e.volumes, func(v *volume) bool { return v.pv.Name == op.PersistentVolume }) {
				f.Evidence[1], f.Mend = fmt.Sprintf("its volume %s has been deleted, so it cannot be finished", op.PersistentVolume), op.AbortCommand
			}
			if fenced {
				f.Severity, f.Summary = Error, fmt.Sprintf("the fence of an unfinished %s refuses every pod for the claim", op.Kind)
			}
			e.found(f)
		}
	}
}
