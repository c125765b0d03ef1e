package proxmox

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// limiter bounds the tasks on each host and storage. Proxmox gives up on a
// storage's lock after ten seconds, so too many at once make each other fail.
type limiter struct {
	mu    sync.Mutex
	slots map[string]chan struct{}
	// shared is nil until the storages have been listed.
	shared map[string]bool
}

func (l *limiter) slot(key string, size int) chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.slots == nil {
		l.slots = map[string]chan struct{}{}
	}
	if l.slots[key] == nil {
		l.slots[key] = make(chan struct{}, size)
	}
	return l.slots[key]
}

func (l *limiter) learn(storages []Storage) {
	shared := map[string]bool{}
	for _, s := range storages {
		shared[s.Name] = s.Shared
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shared = shared
}

func (l *limiter) isShared(storage string) (shared, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.shared[storage], l.shared != nil
}

// acquire takes a slot on each storage and then on the host. Every caller takes
// them in the same order, so none waits for another in a circle.
func (c *Client) acquire(ctx context.Context, host string, storages []string) (release func(), err error) {
	var wanted []chan struct{}
	for _, storage := range slices.Compact(slices.Sorted(slices.Values(storages))) {
		if _, known := c.limiter.isShared(storage); !known {
			if _, err := c.Storages(ctx); err != nil {
				return nil, err
			}
		}
		key := host + "/" + storage
		if shared, _ := c.limiter.isShared(storage); shared {
			key = "/" + storage
		}
		wanted = append(wanted, c.limiter.slot(key, c.perStorage))
	}
	wanted = append(wanted, c.limiter.slot(host, c.perHost))

	giveBack := func(held []chan struct{}) {
		for _, slot := range held {
			<-slot
		}
	}
	for i, slot := range wanted {
		select {
		case slot <- struct{}{}:
		case <-ctx.Done():
			giveBack(wanted[:i])
			return nil, fmt.Errorf("waiting for other tasks on %s to end: %w", host, ctx.Err())
		}
	}
	return func() { giveBack(wanted) }, nil
}
