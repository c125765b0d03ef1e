package storage_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage"
)

var allFaults = flag.Bool("all-faults", false, "try every fault and both recoveries at every command of every storage, which takes minutes")

// A fault is what a shim does in place of the real command, "$@".
type fault struct{ name, script string }

var (
	fails = fault{"fails", `echo injected >&2; exit 5`}
	lies  = fault{"succeeds and reports failure", `"$@"; echo injected >&2; exit 5`}
	// sshd gives each session a process group of its own.
	dies   = fault{"is the last before a kill", `"$@"; kill -KILL 0`}
	stalls = fault{"stalls", `until [ -e "$SHIMS/go" ]; do sleep 0.05; done; exec "$@"`}
)

// shims stands between scripts and the programs that they run.
type shims struct {
	disk
	dir string
}

// newShims counts the command lines that match a shell pattern.
func (d disk) newShims(pattern string) shims {
	d.tb.Helper()
	dir := d.shell(`dir=$(mktemp -d -p "$PWD"); cd "$dir"
		cat >shim <<-'SHIM'
			#!/bin/sh
			PATH=${PATH#*:}
			set -- "${0##*/}" "$@"
			case "$*" in %s)
				read -r count _ <"$SHIMS/count"
				if [ "$count" -lt "$FAULT_AT" ]; then
					echo "$((count + 1)) $1 $2 $3" >"$SHIMS/count"
					[ $((count + 1)) != "$FAULT_AT" ] || eval "$FAULT"
				fi
			esac
			exec "$@"
		SHIM
		chmod +x shim
		for program in lvm lvs lvcreate lvextend lvchange lvrename lvremove zfs rbd ceph qemu-img cp ln mv sync truncate flock; do
			case "$program " in %s) ln -s shim $program ;; esac
		done
		echo "$dir"`, pattern, programsOf(pattern))
	return shims{d, dir}
}

// programsOf shortens each alternative of a pattern to its program.
func programsOf(pattern string) string {
	alternatives := strings.Split(pattern, "|")
	for i, a := range alternatives {
		program, _, _ := strings.Cut(strings.TrimSuffix(a, "*"), `\ `)
		alternatives[i] = program + "*"
	}
	return strings.Join(alternatives, "|")
}

type prefixed struct {
	host.Runner
	prefix string
}

func (p prefixed) Run(ctx context.Context, script string) ([]byte, error) {
	return p.Runner.Run(ctx, p.prefix+"\n"+script)
}

func (p prefixed) Stream(ctx context.Context, script string, in io.Reader, out io.Writer) ([]byte, error) {
	return p.Runner.(host.Streamer).Stream(ctx, p.prefix+"\n"+script, in, out)
}

// with returns the storage as a client sees it whose nth command has a fault.
func (s shims) with(f fault, n int) *storage.Storage { return s.open(s.tb, s.runnerWith(f, n)) }

func (s shims) runnerWith(f fault, n int) host.Runner {
	return prefixed{s.runner, fmt.Sprintf(
		`export SHIMS=%s FAULT_AT=%d FAULT='%s' PATH=%[1]s:$PATH; echo 0 >$SHIMS/count`, s.dir, n, f.script)}
}

// reached returns the nth command, if the last script came so far.
func (s shims) reached(n int) (string, bool) {
	return strings.CutPrefix(s.shell("cat %s/count", s.dir), fmt.Sprint(n, " "))
}

func (s shims) await(n int) {
	s.shell(`for _ in $(seq 6000); do grep -qs '^%d ' %s/count && exit; sleep 0.05; done; exit 1`, n, s.dir)
}

func (s shims) resume() { s.shell("touch %s/go", s.dir) }

// A series restores one volume again and again. Each restore goes back to the
// undo copy of the one before, which proves what that copy holds.
type series struct {
	shims
	inPlace bool
	count   int

	present                storage.Volume
	contents               string
	source, sourceContents string
}

func newSeries(t *testing.T, r rig, commands string) *series {
	d := r.newDisk(t, "source")
	d.snapshot("source")
	d.write("contents")
	s := &series{shims: d.newShims(commands), inPlace: r.config.Type == "rbd", contents: "contents", source: "source", sourceContents: "source"}
	s.present = d.inspect().Volumes[d.name]
	s.grow()
	return s
}

// grow gives the next restore a size to keep.
func (s *series) grow() {
	s.present.Size += 4 * mib
	must(s.tb, s.Resize(s.ctx, s.name, s.present.Size))
}

// everyCommand has the fault strike each command in turn, until a swap ends
// before its turn comes.
func (s *series) everyCommand(f fault, abort bool) {
	for n := 1; ; n++ {
		s.count++
		r := storage.Restore{ID: fmt.Sprint("r", s.count), Epoch: 1, Volume: s.name, Identity: s.present.Identity, Snapshot: s.source}
		_, err := s.with(f, n).Swap(s.ctx, r)
		command, reached := s.reached(n)
		if !reached {
			must(s.tb, err)
			if n < 3 {
				s.tb.Fatalf("the shims saw only %d commands", n-1)
			}
			s.recover(r, false)
			return
		}
		s.tb.Logf("command %d, %s, %s: %.90v", n, command, f.name, err)
		s.recover(r, abort)
	}
}

// recover takes a restore over, after writing to the volume if that has a state
// to write to. Those writes must end up in the volume or in the undo copy.
func (s *series) recover(r storage.Restore, abort bool) {
	report := s.inspect()
	volume, exists := report.Volumes[s.name]
	interrupted := report.Interrupted[s.name] == r.ID
	if !exists && !interrupted {
		s.tb.Fatal("the volume is missing, and no restore is reported as interrupted")
	}
	old, restored := s.contents, s.sourceContents
	if exists && !s.inPlace {
		written := "written during " + r.ID
		if volume.Identity == r.Identity {
			old = written
		} else {
			s.wantContents(restored)
			restored = written
		}
		s.write(written)
	}

	r.Epoch++
	if abort {
		must(s.tb, s.Abort(s.ctx, r))
		s.contents = old
	} else {
		s.source = s.swap(r).Undo
		s.contents, s.sourceContents = restored, old
	}
	s.wantContents(s.contents)
	report = s.inspect()
	if len(report.Interrupted[s.name]) != 0 || report.Volumes[s.name].Size != s.present.Size {
		s.tb.Fatalf("after recovery: volume %+v, interrupted %v; want size %d", report.Volumes[s.name], report.Interrupted, s.present.Size)
	}
	s.present = report.Volumes[s.name]
	if !abort {
		s.grow()
	}
}

func TestAFaultAtAnyCommandLosesNothing(t *testing.T) {
	t.Parallel()
	type trial struct {
		fault
		abort bool
	}
	const (
		lvmCommands  = `lv*|mv*`
		fileCommands = `cp*|ln*|mv*|truncate*|qemu-img\ resize*`
	)
	finishing, aborting := []trial{{dies, false}}, []trial{{dies, true}}
	every := []trial{{dies, false}, {dies, true}, {fails, false}, {fails, true}, {lies, false}, {lies, true}}
	type plan struct {
		name     string
		rig      func(testing.TB) rig
		commands string
		trials   []trial
	}
	// A command takes long in a guest, so each has only the trials that lead to
	// states of their own.
	plans := []plan{
		{"lvmthin/failing", lvmRig, lvmCommands, []trial{{fails, false}}},
		{"lvmthin/aborting", lvmRig, `lvrename*`, aborting},
		{"lvmthin/finishing", lvmRig, `lvrename*`, finishing},
		{"raw", rawRig, fileCommands, []trial{{dies, false}, {dies, true}, {fails, true}}},
		{"rbd", rbdRig, `rbd\ snap\ rollback*|rbd\ resize*`, aborting},
	}
	if *allFaults {
		plans = []plan{
			{"lvmthin", lvmRig, lvmCommands, every},
			{"raw", rawRig, fileCommands + "|sync*", every},
			{"qcow2", qcow2Rig, fileCommands + "|sync*", every},
			{"zfs", zfsRig, `zfs\ [cdrs]*|mv*`, every},
			{"rbd", rbdRig, `rbd\ snap\ [cr]*|rbd\ resize*|rbd\ image-meta\ set*`, every},
		}
	}
	for _, p := range plans {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			s := newSeries(t, p.rig(t), p.commands)
			for _, trial := range p.trials {
				s.everyCommand(trial.fault, trial.abort)
			}
			s.swap(s.plan("last", s.source))
			s.wantContents(s.sourceContents)
			s.wantNothingStaged()
		})
	}
}

func (d disk) wantNothingStaged() {
	d.tb.Helper()
	list := map[string]string{
		"lvmthin": "lvs -o lv_name", "dir": "find storage", "zfspool": "zfs list -H -o name",
		"rbd": "rbd ls -c /dev/null --auth_client_required none -m " + d.config.Monitors + " " + cephPool,
	}
	for line := range strings.Lines(d.shell("%s", list[d.config.Type])) {
		if strings.Contains(line, d.stem()) && (strings.Contains(line, "new") || strings.Contains(line, "partial")) {
			d.tb.Errorf("left behind: %s", line)
		}
	}
}

func TestATakeoverWaitsForTheCommandOfAKilledClient(t *testing.T) {
	t.Parallel()
	d := lvmRig(t).newDisk(t, "good")
	d.snapshot("good")
	d.write("spoilt")
	r := d.plan("r", "good")

	first, second := d.newShims("lvrename*"), d.newShims("flock*")
	ctx, kill := context.WithCancel(d.ctx)
	ended := make(chan error)
	go func(client *storage.Storage) { ended <- errorOf(client.Swap(ctx, r)) }(first.with(stalls, 2))
	first.await(2)
	kill()
	wantError(t, <-ended, context.Canceled)

	var swapped bool
	go func(client *storage.Storage, r storage.Restore) {
		var err error
		r.Epoch++
		swapped, err = client.Prepare(d.ctx, r)
		ended <- err
	}(second.with(fault{script: ":"}, 1), r)
	second.await(1)
	if report := d.inspect(); report.Interrupted[d.name] != r.ID || len(report.Volumes) != 0 {
		t.Errorf("between the renames: volumes %v, interrupted %v", report.Volumes, report.Interrupted)
	}
	first.resume()
	must(t, <-ended)
	if !swapped {
		t.Error("the takeover did not wait for the swap")
	}
	d.wantContents("good")
}

func TestAHalfSwappedVolumeIsGuardedAndCanBeRepairedWithoutAJournal(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) rig{"lvrename*": lvmRig, `zfs\ rename*`: zfsRig} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t).newDisk(t, "old")
			old := d.snapshot("old")
			d.write("only copy")
			r := d.plan("lost", "old")
			if _, err := d.newShims(name).with(dies, 1).Swap(d.ctx, r); err == nil {
				t.Fatal("a killed swap succeeded")
			}

			wantError(t, errorOf(d.Delete(d.ctx, storage.Snapshot{Volume: d.name, Name: "undo-lost"})), storage.ErrInterrupted)
			wantError(t, errorOf(d.Clone(d.ctx, old, d.name, 0)), storage.ErrInterrupted)
			staged, err := d.StagedCopies(d.ctx)
			must(t, err)
			wantError(t, d.DeleteStaged(d.ctx, staged[0]), storage.ErrInterrupted)
			r.ID = "other"
			wantError(t, errorOf(d.Prepare(d.ctx, r)), storage.ErrInterrupted)

			id := d.wantSnapshots("old").Interrupted[d.name]
			must(t, d.Abort(d.ctx, storage.Restore{ID: id, Epoch: math.MaxInt32, Volume: d.name}))
			d.wantContents("only copy")
			d.wantNothingStaged()
		})
	}
}

func TestACopyOfAHalfRolledBackImageSaysSo(t *testing.T) {
	t.Parallel()
	d := rbdRig(t).newDisk(t, "old")
	d.snapshot("old")
	r := d.plan("r", "old")
	if _, err := d.newShims(`rbd\ snap\ rollback*`).with(dies, 1).Swap(d.ctx, r); err == nil {
		t.Fatal("a killed swap succeeded")
	}
	undo := d.swap(r).Undo

	var mixed []string
	for _, s := range d.inspect().Snapshots {
		if s.Volume == d.name && s.Consistency == storage.Mixed {
			mixed = append(mixed, s.Name)
		}
	}
	if len(mixed) != 1 || !strings.HasPrefix(mixed[0], undo+"-") {
		t.Errorf("the mixed copies are %q, want one beside %s", mixed, undo)
	}
}

func TestAVolumeOpenedAtTheLastMomentIsNotSwapped(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) rig{"lvrename*": lvmRig, "ln*": rawRig, `rbd\ snap\ create*`: rbdRig} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t).newDisk(t, "old")
			d.snapshot("old")
			d.write("present")
			shims, ended := d.newShims(name), make(chan error)
			go func(client *storage.Storage, r storage.Restore) {
				ended <- errorOf(client.Swap(d.ctx, r))
			}(shims.with(stalls, 1), d.plan("r", "old"))
			shims.await(1)
			must(t, d.Hold(d.ctx, d.name))
			shims.resume()
			wantError(t, <-ended, storage.ErrInUse)
			d.wantContents("present")
			if id := d.wantSnapshots("old").Interrupted[d.name]; id != "" {
				t.Errorf("restore %s is left in mid-swap", id)
			}
			must(t, d.Release(d.ctx, d.name))
		})
	}
}
