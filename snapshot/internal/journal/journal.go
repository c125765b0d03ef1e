// Package journal keeps the record of an unfinished restore in the cluster,
// where any machine can find it. One journal belongs to one claim and has its
// name, so two operations on a claim cannot both begin.
package journal

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubepve/kubepve/snapshot/storage"
)

// Resource is the journal's type in the Kubernetes API.
var Resource = schema.GroupVersionResource{Group: "kubepve.dev", Version: "v1alpha1", Resource: "restores"}

const fenceLabel = "kubepve.dev/fence"

// formatOf gives a move a format of its own, so that no release reads it that would take it for something else.
func formatOf(operation Operation) int {
	if operation == Move {
		return 2
	}
	return 1
}

// Operation is what the pods were stopped for.
type Operation string

// The operations.
const (
	Restore Operation = "Restore"
	Quiesce Operation = "Quiesce"
	Move    Operation = "Move"
)

// Phase is written before the work that it names begins, so it is the furthest
// that the operation can have come.
type Phase string

// The phases, in order.
const (
	// Preparing has changed nothing that a workload can see.
	Preparing Phase = "Preparing"
	// Stopping may have stopped pods. No run has been allowed to swap.
	Stopping Phase = "Stopping"
	// Working may have swapped the volume, or half of it. Only the host knows.
	Working Phase = "Working"
	// Starting has finished with the volume, which may hold new writes.
	Starting Phase = "Starting"
	// NotReady is Starting, after a run has given up waiting for the pods.
	NotReady Phase = "NotReady"
)

// Reached reports whether p is other, or comes after it.
func (p Phase) Reached(other Phase) bool {
	order := []Phase{Preparing, Stopping, Working, Starting, NotReady}
	return slices.Index(order, p) >= slices.Index(order, other)
}

// Released reports whether the volume has been given back to its pods.
func (p Phase) Released() bool { return p.Reached(Starting) }

// Journal is one claim's part in an operation.
type Journal struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

// Spec is the stored format.
type Spec struct {
	Format int `json:"format"`
	// ID is the same in the journals of all Claims.
	ID        string    `json:"id"`
	Operation Operation `json:"operation"`
	// Choice is how the snapshot was asked for. A rerun is recognised by it,
	// since the latest may be another snapshot by then.
	Choice   Choice `json:"choice"`
	Snapshot string `json:"snapshot"`
	// Schedule is the one that takes a quiesced snapshot, if it has a name.
	Schedule string `json:"schedule,omitempty"`
	// Claims are all that take part, as namespace/name, in the order in which
	// their journals are written.
	Claims []string `json:"claims"`

	Phase   Phase       `json:"phase"`
	Epoch   int64       `json:"epoch"`
	Holder  string      `json:"holder"`
	Updated metav1.Time `json:"updated"`

	PersistentVolume string `json:"persistentVolume"`
	Handle           string `json:"handle"`
	// Host is where the commands run, and so where the lock is held, even when
	// the storage is shared.
	Host string `json:"host"`
	// Identity is that of the volume before the restore. The host swaps no other.
	Identity string `json:"identity,omitempty"`

	// Target is there for a move.
	Target *Target `json:"target,omitempty"`
	// Copied numbers the snapshot of a move that its target is known to hold, from 1.
	Copied int `json:"copied,omitempty"`

	// Aborting says that the operation is being rolled back.
	Aborting bool `json:"aborting,omitempty"`
	// SwapBack says that the abort came after the volume had been released, and
	// so began again at Stopping.
	SwapBack bool `json:"swapBack,omitempty"`

	// Pods counts the claim's pods that a controller will replace, and ReadyPods
	// those of them that were Ready.
	Pods      int     `json:"pods"`
	ReadyPods int     `json:"readyPods"`
	Owners    []Owner `json:"owners,omitempty"`
}

// Target is where a move goes.
type Target struct {
	Handle string `json:"handle"`
	// Host is where the commands for the new disk run.
	Host string `json:"host"`
	Size int64  `json:"size"`
	// Volume is the PersistentVolume as it was, which for a moment exists nowhere else.
	Volume corev1.PersistentVolume `json:"volume"`
}

// Owner is a controller of pods that use the claim.
type Owner struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// ReplicaSet stands between a Deployment and its pods.
	ReplicaSet string `json:"replicaSet,omitempty"`
	// Replicas is recorded before the owner is scaled to zero.
	Replicas *int32 `json:"replicas,omitempty"`
}

// Claim returns the journal's claim as namespace/name.
func (j *Journal) Claim() string { return j.Namespace + "/" + j.Name }

// Fenced reports whether the policy is to refuse the claim's pods.
func (j *Journal) Fenced() bool { return j.Labels[fenceLabel] == "true" }

// Enter sets the phase, and raises or lifts the fence to match, so that both
// change in one write.
func (j *Journal) Enter(phase Phase) {
	j.Spec.Phase = phase
	if phase == Stopping || phase == Working {
		metav1.SetMetaDataLabel(&j.ObjectMeta, fenceLabel, "true")
	} else {
		delete(j.Labels, fenceLabel)
	}
}

func decode(object *unstructured.Unstructured) (*Journal, error) {
	name := object.GetNamespace() + "/" + object.GetName()
	operation, _, _ := unstructured.NestedString(object.Object, "spec", "operation")
	if found, _, _ := unstructured.NestedInt64(object.Object, "spec", "format"); found > int64(formatOf(Operation(operation))) {
		return nil, fmt.Errorf("the restore journal of %s has format %d: %w", name, found, storage.ErrNewerFormat)
	}
	j := &Journal{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, j); err != nil {
		return nil, fmt.Errorf("the restore journal of %s is damaged: %w", name, err)
	}
	if request, found, _ := unstructured.NestedString(object.Object, "spec", "request"); found {
		j.Spec.Choice = ParseChoice(request)
	}
	if !j.Spec.Phase.Reached(Preparing) || !slices.Contains(j.Spec.Claims, name) {
		return nil, fmt.Errorf("the restore journal of %s is damaged: it needs a known phase, and its own claim among its claims", name)
	}
	if (j.Spec.Operation == Move) != (j.Spec.Target != nil) {
		return nil, fmt.Errorf("the restore journal of %s is damaged: a move has a target, and nothing else has", name)
	}
	return j, nil
}

func encode(j *Journal) (*unstructured.Unstructured, error) {
	j.APIVersion, j.Kind = Resource.GroupVersion().String(), "Restore"
	j.Spec.Format = formatOf(j.Spec.Operation)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(j)
	return &unstructured.Unstructured{Object: fields}, err
}
