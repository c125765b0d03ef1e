package journal

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/snapshot/internal/kubewatch"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// Store reads and writes journals. Each write succeeds only while the journal
// has the epoch of the copy that is passed in, and then refreshes that copy.
type Store struct {
	api dynamic.NamespaceableResourceInterface
}

// NewStore returns the journals of a cluster.
func NewStore(client dynamic.Interface) Store { return Store{client.Resource(Resource)} }

// List returns the journals of a namespace, or of all if it is empty. A cluster
// without the resource type has none. One that is damaged or too new must not
// hold up other claims, so its error comes apart, under its claim.
func (s Store) List(ctx context.Context, namespace string) (journals []*Journal, unreadable map[string]error, err error) {
	list, err := s.api.Namespace(namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, fmt.Errorf("listing unfinished restores: %w", err)
	}
	unreadable = map[string]error{}
	for _, object := range list.Items {
		if j, err := decode(&object); err != nil {
			unreadable[object.GetNamespace()+"/"+object.GetName()] = err
		} else {
			journals = append(journals, j)
		}
	}
	return journals, unreadable, nil
}

// Create writes a new journal.
func (s Store) Create(ctx context.Context, j *Journal) error {
	j.Spec.Epoch, j.Spec.Updated = max(j.Spec.Epoch, 1), metav1.Now()
	object, err := encode(j)
	if err != nil {
		return err
	}
	if object, err = s.api.Namespace(j.Namespace).Create(ctx, object, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating the journal of %s: %w", j.Claim(), err)
	}
	return refresh(j, object)
}

// TakeOver raises the epoch above j's and above whatever it has become, unless
// accept objects to the journal as it now stands. From then on the earlier
// holder's writes fail.
func (s Store) TakeOver(ctx context.Context, j *Journal, holder string, accept func(Spec) error) error {
	patient := retry.DefaultRetry
	patient.Steps = 50 // The earlier holder may be writing all the while.
	return retry.RetryOnConflict(patient, func() error {
		current, err := s.reread(ctx, j)
		if err != nil {
			return err
		}
		if err := accept(current.Spec); err != nil {
			return err
		}
		current.Spec.Epoch = max(current.Spec.Epoch, j.Spec.Epoch) + 1
		current.Spec.Holder = holder
		return s.write(ctx, current, j)
	})
}

// Update applies change, which may be called more than once.
func (s Store) Update(ctx context.Context, j *Journal, change func(*Journal)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := s.held(ctx, j)
		if err != nil {
			return err
		}
		change(current)
		return s.write(ctx, current, j)
	})
}

// Check returns [storage.ErrTakenOver] unless the journal is still this run's.
func (s Store) Check(ctx context.Context, j *Journal) error {
	_, err := s.held(ctx, j)
	return err
}

// Delete removes the journal, and with it any fence.
func (s Store) Delete(ctx context.Context, j *Journal) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := s.held(ctx, j)
		if err != nil {
			return err
		}
		unchanged := metav1.Preconditions{UID: &current.UID, ResourceVersion: &current.ResourceVersion}
		if err := s.api.Namespace(j.Namespace).Delete(ctx, j.Name, metav1.DeleteOptions{Preconditions: &unchanged}); err != nil {
			return failed("removing", j, err)
		}
		return nil
	})
}

// AwaitTakeover returns [storage.ErrTakenOver] as soon as that is so, or else the error
// that ended the watch.
func (s Store) AwaitTakeover(ctx context.Context, j Journal) error {
	only := metav1.ListOptions{FieldSelector: "metadata.name=" + j.Name}
	return kubewatch.Until(ctx, s.api.Namespace(j.Namespace), only, func(found []*unstructured.Unstructured) (bool, error) {
		if len(found) == 0 || found[0].GetUID() != j.UID {
			return true, gone(&j)
		}
		current, err := decode(found[0])
		if err != nil {
			return true, err
		}
		return false, sameEpoch(&j, current)
	})
}

// FenceLive asks the API server whether it enforces this journal's fence. The
// policy denies a marked dry run on a journal exactly when it denies its pods.
func (s Store) FenceLive(ctx context.Context, j *Journal) (bool, error) {
	const probe = `{"metadata":{"annotations":{"kubepve.dev/probe":""}}}`
	dryRun := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := s.api.Namespace(j.Namespace).Patch(ctx, j.Name, types.MergePatchType, []byte(probe), dryRun)
	switch {
	case err == nil:
		return false, nil
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "the restore fence is live"):
		return true, nil
	}
	return false, failed("probing the fence with", j, err)
}

func (s Store) held(ctx context.Context, j *Journal) (*Journal, error) {
	current, err := s.reread(ctx, j)
	if err != nil {
		return nil, err
	}
	return current, sameEpoch(j, current)
}

func (s Store) reread(ctx context.Context, j *Journal) (*Journal, error) {
	object, err := s.api.Namespace(j.Namespace).Get(ctx, j.Name, metav1.GetOptions{})
	if err != nil {
		return nil, failed("reading", j, err)
	}
	if object.GetUID() != j.UID {
		return nil, gone(j)
	}
	return decode(object)
}

func (s Store) write(ctx context.Context, changed, into *Journal) error {
	changed.Spec.Updated = metav1.Now()
	object, err := encode(changed)
	if err != nil {
		return err
	}
	if object, err = s.api.Namespace(changed.Namespace).Update(ctx, object, metav1.UpdateOptions{}); err != nil {
		return failed("writing", changed, err)
	}
	return refresh(into, object)
}

func refresh(j *Journal, object *unstructured.Unstructured) error {
	stored, err := decode(object)
	if err == nil {
		*j = *stored
	}
	return err
}

func sameEpoch(mine, current *Journal) error {
	if current.Spec.Epoch != mine.Spec.Epoch {
		return fmt.Errorf("%w: %s now works on %s", storage.ErrTakenOver, current.Spec.Holder, mine.Claim())
	}
	return nil
}

func failed(doing string, j *Journal, err error) error {
	if apierrors.IsNotFound(err) {
		return gone(j)
	}
	return fmt.Errorf("%s the journal of %s: %w", doing, j.Claim(), err)
}

func gone(j *Journal) error {
	return fmt.Errorf("%w: the journal of %s has been removed", storage.ErrTakenOver, j.Claim())
}

// Unchanged reports whether nobody has written the journal since j was read.
func (s Store) Unchanged(ctx context.Context, j *Journal) bool {
	current, err := s.reread(ctx, j)
	return err == nil && current.ResourceVersion == j.ResourceVersion
}
