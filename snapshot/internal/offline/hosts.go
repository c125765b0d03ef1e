package offline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/snapshot/storage"
)

const hostCommandsAtOnce = 4

// OnHosts calls command for each member, a few at once. It starts none after
// one has failed, and cuts none short.
func OnHosts(members []*Member, command func(*Member) error) error {
	var (
		running errgroup.Group
		failed  atomic.Bool
	)
	running.SetLimit(hostCommandsAtOnce)
	for _, m := range members {
		running.Go(func() error {
			if failed.Load() {
				return nil
			}
			if err := command(m); err != nil {
				failed.Store(true)
				return fmt.Errorf("claim %s on host %s: %w", m.Key(), m.Journal.Spec.Host, err)
			}
			return nil
		})
	}
	return running.Wait()
}

// Inspect sets the members' Report, with one command for each storage of each
// host. A partial run leaves out those whose host does not answer.
func (r *Run) Inspect(ctx context.Context, members []*Member) error {
	type reading struct {
		disks  []string
		report storage.Report
		err    error
	}
	readings := map[*storage.Storage]*reading{}
	for _, m := range members {
		if readings[m.Store] == nil {
			readings[m.Store] = &reading{}
		}
		readings[m.Store].disks = append(readings[m.Store].disks, m.Handle.Disk)
	}
	var asking sync.WaitGroup
	for store, read := range readings {
		asking.Go(func() { read.report, read.err = store.Inspect(ctx, read.disks...) })
	}
	asking.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var problems []error
	for _, m := range members {
		read := readings[m.Store]
		if m.Report = read.report; read.err != nil {
			problems = append(problems, r.skip(m, fmt.Errorf("host %s: %w", m.Journal.Spec.Host, read.err)))
		}
	}
	return errors.Join(problems...)
}
