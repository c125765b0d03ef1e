package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/restconfig"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
)

// OperationKind is what an [Operation] stops pods for.
type OperationKind string

// The kinds of operation.
const (
	OperationRestore OperationKind = "restore"
	OperationQuiesce OperationKind = "quiesce"
	OperationMove    OperationKind = "move"
)

// Operation is a restore, a move or a quiesced snapshot that is running or was cut
// short. From outside the two cannot be told apart, except by Updated.
type Operation struct {
	Namespace string        `json:"namespace"`
	Claim     string        `json:"claim"`
	Kind      OperationKind `json:"kind"`
	Snapshot  string        `json:"snapshot"`
	// FromHost and ToHost are those of a move, and empty for a shared storage.
	FromHost string `json:"fromHost,omitempty"`
	ToHost   string `json:"toHost,omitempty"`
	// PersistentVolume is the claim's when the operation began. If it has been
	// deleted since, only AbortCommand works.
	PersistentVolume string `json:"persistentVolume"`
	// Phase is for people: Preparing, Stopping, Working, Starting or NotReady.
	Phase  string `json:"phase"`
	Holder string `json:"holder"`
	// Fenced means that new pods for the claim are to be refused.
	Fenced   bool      `json:"fenced"`
	Aborting bool      `json:"aborting,omitempty"`
	Started  time.Time `json:"started"`
	Updated  time.Time `json:"updated"`
	// FinishCommand goes on with it, and AbortCommand rolls it back.
	FinishCommand string `json:"finishCommand"`
	AbortCommand  string `json:"abortCommand"`
}

// Unfinished returns the operations of every namespace, one for each claim. It
// needs only Kubernetes, and one request. If some journals cannot be read it
// returns the rest, and an error. Of the options, it uses [WithCommands].
func Unfinished(ctx context.Context, kube *rest.Config, opts ...Option) ([]Operation, error) {
	var c Client
	for _, opt := range opts {
		opt(&c)
	}
	client, err := dynamic.NewForConfig(restconfig.ForLibrary(kube))
	if err != nil {
		return nil, err
	}
	journals, unreadable, err := journal.NewStore(client).List(ctx, "")
	var operations []Operation
	for _, j := range journals {
		operations = append(operations, c.operationOf(j))
	}
	for _, claim := range slices.Sorted(maps.Keys(unreadable)) {
		err = errors.Join(err, unreadable[claim])
	}
	return operations, err
}

func (c *Client) operationOf(j *journal.Journal) Operation {
	// Any one claim leads to the whole set.
	claim := []string{j.Claim()}
	op := Operation{
		Namespace: j.Namespace, Claim: j.Name, Kind: OperationKind(strings.ToLower(string(j.Spec.Operation))),
		Snapshot: j.Spec.Snapshot, PersistentVolume: j.Spec.PersistentVolume, Phase: string(j.Spec.Phase), Holder: j.Spec.Holder,
		Fenced: j.Fenced(), Aborting: j.Spec.Aborting, Started: j.CreationTimestamp.Time, Updated: j.Spec.Updated.Time,
		FinishCommand: c.command("restore", claim, "--snapshot", j.Spec.Snapshot),
		AbortCommand:  c.command("restore", claim, "--abort"),
	}
	if j.Spec.Operation == journal.Move {
		to, _ := csi.ParseHandle(j.Spec.Target.Handle) // Without it, the command says what is missing.
		from, _ := csi.ParseHandle(j.Spec.Handle)
		op.FromHost, op.ToHost = from.Zone, to.Zone
		op.FinishCommand, op.AbortCommand = c.moveCommand(claim, to), c.command("move", claim, "--abort")
	}
	switch {
	case j.Spec.Aborting:
		op.FinishCommand = op.AbortCommand
	case j.Spec.Operation == journal.Quiesce:
		op.FinishCommand = c.command("snapshot create", claim, "--quiesce", "--name", j.Spec.Snapshot)
	}
	return op
}

func (op Operation) advice() string {
	if op.Aborting {
		return "To finish rolling it back: " + op.AbortCommand
	}
	return "To finish it:    " + op.FinishCommand + "\nTo roll it back: " + op.AbortCommand
}

func (c *Client) busy(j *journal.Journal) error {
	op := c.operationOf(j)
	what := string(op.Kind)
	if op.Snapshot != "" {
		what += " with snapshot " + op.Snapshot
	}
	return fmt.Errorf("claim %s: %w: a %s, last run by %s, is at %s.\n%s", j.Claim(), ErrBusy, what, op.Holder, op.Phase, op.advice())
}

// command returns a command line for sorted claims, one for each namespace.
func (c *Client) command(verb string, claims []string, flags ...string) string {
	var commands, names []string
	for i, claim := range claims {
		namespace, name := split(claim)
		names = append(names, name)
		if i+1 == len(claims) || !strings.HasPrefix(claims[i+1], namespace+"/") {
			commands = append(commands, c.commands.Plugin(verb, slices.Concat(names, []string{"-n", namespace}, flags)...))
			names = nil
		}
	}
	return strings.Join(commands, " && ")
}
