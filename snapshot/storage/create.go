package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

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
	work := batch{function: "create_all", op: creating}
	asked := map[string]bool{}
	for _, r := range requests {
		it := s.creation(r, taken)
		if it.err == nil && asked[it.object] {
			it.err = fmt.Errorf("%w: it is asked for twice", ErrExists)
		}
		asked[it.object], work.items = asked[it.object] || it.err == nil, append(work.items, it)
	}
	return s.runBatch(ctx, work, readCreated)
}

const creating = "taking snapshot %s of"

func (s *Storage) creation(r Request, taken time.Time) item {
	it := s.item(Snapshot{Volume: r.Volume, Name: r.Name, Kind: Regular, Origin: r.Origin, Created: taken})
	record, err := encodeRecord(it.snapshot)
	it.record, it.closed, it.err = record, r.Closed, cmp.Or(CheckName(r.Name), err, it.err)
	return it
}

func readCreated(made *Snapshot, a script.Answer) error {
	_, made.Object, _ = strings.Cut(a.Text, " ")
	return a.Scan(&made.Size)
}

// Delete removes snapshots of any kind, by their Volume and Name. It carries on
// past a failure, and returns the snapshots that are gone, whoever removed them,
// together with an [*Error] for each of the others.
//
// It refuses, with [ErrInterrupted], those of a volume that is in mid-swap.
func (s *Storage) Delete(ctx context.Context, snapshots ...Snapshot) ([]Snapshot, error) {
	work := batch{function: "delete_all", op: "deleting snapshot %s of"}
	for _, snapshot := range snapshots {
		work.items = append(work.items, s.item(snapshot))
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
	snapshot       Snapshot
	object, record string
	closed         bool
	err            error // why it is not sent to the host
}

func (s *Storage) item(snapshot Snapshot) item {
	object, err := s.object(snapshot.Volume, snapshot.Name)
	return item{snapshot: snapshot, object: object, err: err}
}

// line returns the item as for_each reads it.
func (it item) line(number int) string {
	closed := ""
	if it.closed {
		closed = "yes"
	}
	return strings.Join([]string{strconv.Itoa(number), it.snapshot.Volume, it.object, it.record, closed}, "|")
}

func (s *Storage) runBatch(ctx context.Context, work batch, read func(*Snapshot, script.Answer) error) ([]Snapshot, error) {
	var lines []string
	for i, it := range work.items {
		if it.err == nil {
			lines = append(lines, it.line(i))
		}
	}
	var answers reply
	if len(lines) > 0 {
		answers = s.call(ctx, work.function, script.Vars{"items": strings.Join(lines, "\n")})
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
