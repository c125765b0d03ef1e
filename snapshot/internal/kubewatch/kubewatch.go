// Package kubewatch waits for a collection of Kubernetes objects to reach a
// state. Unlike an informer it has no polling delay, which would be downtime.
package kubewatch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubepve/kubepve/internal/wait"
)

// Collection is a typed or dynamic client for one resource.
type Collection[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

const reconnectDelay = 250 * time.Millisecond

// Until calls done with the collection's objects, sorted by name, at first and
// after each change, until done returns true or an error. It outlasts an API
// server that restarts; a refusal, or the end of ctx, ends it.
func Until[Item metav1.Object, List runtime.Object](ctx context.Context, from Collection[List], opts metav1.ListOptions, done func([]Item) (bool, error)) error {
	// Otherwise client-go logs each request that the end of the wait cuts short.
	ctx = klog.NewContext(ctx, klog.Logger{})
	for {
		finished, err := follow(ctx, from, opts, done)
		if finished || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) {
			return err
		}
		if wait.Sleep(ctx, reconnectDelay) != nil {
			return context.Cause(ctx)
		}
	}
}

// follow lasts for one connection. It has finished if done has had its say.
func follow[Item metav1.Object, List runtime.Object](ctx context.Context, from Collection[List], opts metav1.ListOptions, done func([]Item) (bool, error)) (finished bool, err error) {
	list, err := from.List(ctx, opts)
	if err != nil {
		return false, err
	}
	items := map[types.UID]Item{}
	err = meta.EachListItem(list, func(object runtime.Object) error {
		if item, ok := object.(Item); ok {
			items[item.GetUID()] = item
		}
		return nil
	})
	if err != nil {
		return true, err
	}
	check := func() (bool, error) {
		ok, err := done(slices.SortedFunc(maps.Values(items), func(a, b Item) int { return cmp.Compare(a.GetName(), b.GetName()) }))
		return ok || err != nil, err
	}
	if finished, err := check(); finished {
		return true, err
	}

	if opts.ResourceVersion, err = meta.NewAccessor().ResourceVersion(list); err != nil {
		return true, err
	}
	changes, err := from.Watch(ctx, opts)
	if err != nil {
		return false, err
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		item, ok := change.Object.(Item)
		switch {
		case change.Type == watch.Error || !ok:
			return false, nil
		case change.Type == watch.Deleted:
			delete(items, item.GetUID())
		default:
			items[item.GetUID()] = item
		}
		if finished, err := check(); finished {
			return true, err
		}
	}
	return false, nil
}
