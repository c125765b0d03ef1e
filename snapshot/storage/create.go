package storage

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
)

// Request asks for one snapshot.
type Request struct {
	Volume string
	// Name must pass [CheckName], and be new to the volume.
	Name string
	Origin
	// Closed refuses, with [ErrInUse], a volume that is open.
	Closed bool
}

// Create takes snapshots, one after another, with one command on the host. It
// carries on past a failure, and returns the snapshots that it made together
// with an [*Error] for each of the others.
//
// It keeps no room free; call [Space.Check] first.
func (s *Storage) Create(ctx context.Context, requests ...Request) ([]Snapshot, error) {
	taken := now()
	work := batch{function: "create_all", op: "taking snapshot %s of"}
	for _, r := range requests {
		snapshot := Snapshot{Volume: r.Volume, Name: r.Name, Kind: Regular, Origin: r.Origin, Created: taken}
		record, err := encodeRecord(snapshot)
		work.items = append(work.items, item{
			snapshot: snapshot, record: record, closed: r.Closed, err: errors.Join(CheckName(r.Name), err),
		})
	}
	return s.runBatch(ctx, work, func(made *Snapshot, a script.Answer) error {
		_, made.Object, _ = strings.Cut(a.Text, " ")
		return a.Scan(&made.Size)
	})
}

// Delete removes snapshots of any kind, by their Volume and Name. It carries on
// past a failure, and returns the snapshots that are gone, whoever removed them,
// together with an [*Error] for each of the others.
//
// It refuses, with [ErrInterrupted], those of a volume that is in mid-swap.
func (s *Storage) Delete(ctx context.Context, snapshots ...Snapshot) ([]Snapshot, error) {
	work := batch{function: "delete_all", op: "deleting snapshot %s of"}
	for _, snapshot := range snapshots {
		work.items = append(work.items, item{snapshot: snapshot})
	}
	return s.runBatch(ctx, work, func(*Snapshot, script.Answer) error { return nil })
}

// batch is work on many snapshots, of which each may fail alone.
type batch struct {
	function string
	op       string // a format for the snapshot's name
	items    []item
}

type item struct {
	snapshot Snapshot
	record   string
	closed   bool
	err      error // why it is not sent to the host
}

func (s *Storage) runBatch(ctx context.Context, work batch, read func(*Snapshot, script.Answer) error) ([]Snapshot, error) {
	var answers reply
	if lines := s.itemLines(work.items); lines != "" {
		answers = s.call(ctx, work.function, script.Vars{"items": lines})
	}
	var done []Snapshot
	var failures []error
	for i, it := range work.items {
		var a script.Answer
		if it.err == nil {
			a, it.err = answers.answer(i)
		}
		if it.err == nil {
			it.err = read(&it.snapshot, a)
		}
		if it.err != nil {
			failures = append(failures, s.wrap(fmt.Sprintf(work.op, it.snapshot.Name), it.snapshot.Volume, it.err))
			continue
		}
		done = append(done, it.snapshot)
	}
	return done, errors.Join(failures...)
}

// itemLines writes the items as for_each reads them, and marks those that
// cannot be sent.
func (s *Storage) itemLines(items []item) string {
	var lines []string
	created := map[string]bool{}
	for i := range items {
		it := &items[i]
		var object, closed string
		if it.err == nil {
			object, it.err = s.object(it.snapshot.Volume, it.snapshot.Name)
		}
		if it.err == nil && created[object] {
			it.err = fmt.Errorf("%w: it is asked for twice", ErrExists)
		}
		if it.err != nil {
			continue
		}
		created[object] = it.record != ""
		if it.closed {
			closed = "yes"
		}
		lines = append(lines, strings.Join([]string{strconv.Itoa(i), it.snapshot.Volume, object, it.record, closed}, "|"))
	}
	return strings.Join(lines, "\n")
}

// Clone makes a new volume on this storage from a snapshot, of at least the
// given size. The volume appears whole or not at all, and does not depend on
// the snapshot or its volume afterwards. If the name is taken, the error wraps
// [ErrExists].
func (s *Storage) Clone(ctx context.Context, from Snapshot, volume string, size int64) (Volume, error) {
	const mib = 1 << 20
	op := "copying snapshot " + from.Name + " to"
	source, err := s.object(from.Volume, from.Name)
	if err := errors.Join(err, s.checkVolume(volume)); err != nil {
		return Volume{}, s.wrap(op, volume, err)
	}
	made := Volume{Name: volume}
	err = s.call(ctx, "clone_volume", script.Vars{
		"volume": volume, "source": source, "staged": s.stagedObject(volume, "clone+"),
		"wanted_size": strconv.FormatInt((max(size, 0)+mib-1)/mib*mib, 10),
	}).scan(&made.Identity, &made.Size)
	if err != nil {
		return Volume{}, s.wrap(op, volume, err)
	}
	return made, nil
}
