package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
)

// member is a volume that has a part in an operation which stops pods.
type member struct {
	*volume
	*offline.Member
}

func (s *survey) member(v *volume, j *journal.Journal) *member {
	m := &offline.Member{Journal: j, Handle: v.handle, Store: v.store.ops, Gone: v.gone(), Claim: v.claim}
	return &member{v, m}
}

func holding(m *member) bool { return !m.Released() }

func newID() string { return strings.ToLower(rand.Text()[:12]) }

// draft returns a member whose journal has yet to be written.
func (s *survey) draft(v *volume, shared journal.Spec) *member {
	j := &journal.Journal{Spec: journal.Spec{
		ID: shared.ID, Operation: shared.Operation, Choice: shared.Choice, Schedule: shared.Schedule, Snapshot: shared.Snapshot, Claims: shared.Claims,
		Phase: journal.Preparing, PersistentVolume: v.pv.Name, Handle: v.handle.String(), Host: v.store.host,
		Identity: v.store.report.Volumes[v.handle.Disk].Identity,
	}}
	j.Namespace, j.Name = split(v.key)
	if replaced := s.journals[v.key]; replaced != nil {
		// Its pods may not have been created yet, and are still expected.
		j.Spec.Pods, j.Spec.Owners = replaced.Spec.Pods, replaced.Spec.Owners
	}
	return s.member(v, j)
}

func keysOf(volumes []*volume) []string {
	keys := make([]string, len(volumes))
	for i, v := range volumes {
		keys[i] = v.key
	}
	return keys
}

// widen reads the whole cluster if the operation reaches beyond the namespace
// that was asked for. It fails if a journal of the operation cannot be read,
// which would otherwise pass for one that is finished.
func (s *survey) widen(ctx context.Context, j *journal.Journal) error {
	var problems []error
	scope := s.selection.scope()
	if scope != "" && slices.ContainsFunc(j.Spec.Claims, func(claim string) bool { return !strings.HasPrefix(claim, scope+"/") }) {
		problems = append(problems, s.readClaims(ctx, ""), s.readJournals(ctx, ""))
	}
	for _, claim := range j.Spec.Claims {
		problems = append(problems, s.badJournals[claim])
	}
	return errors.Join(problems...)
}

// journalsOf returns the journals that remain of the operation that j is in.
func (s *survey) journalsOf(j *journal.Journal) (present []*journal.Journal, missing []string) {
	for _, claim := range j.Spec.Claims {
		if other := s.journals[claim]; other != nil && other.Spec.ID == j.Spec.ID {
			present = append(present, other)
		} else {
			missing = append(missing, claim)
		}
	}
	return present, missing
}

// memberOf goes by the journal's PersistentVolume, which outlasts a claim that
// was deleted meanwhile, and checks that the journal tells the truth about it.
func (s *survey) memberOf(j *journal.Journal) (*member, error) {
	pv := s.volumes[j.Spec.PersistentVolume]
	if pv == nil {
		return s.memberWithoutVolume(j)
	}
	if pv.Spec.CSI == nil || pv.Spec.CSI.VolumeHandle != j.Spec.Handle ||
		pv.Spec.ClaimRef == nil || key(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name) != j.Claim() {
		return nil, s.client.strayJournal(j)
	}
	v, err := s.locateVolume(j.Claim(), pv, j.Spec.Host)
	if err != nil {
		return nil, err
	}
	return s.member(v, j), nil
}

// memberWithoutVolume has only the journal's word to go by, so it keeps off a disk
// that has become another PersistentVolume's.
func (s *survey) memberWithoutVolume(j *journal.Journal) (*member, error) {
	handle, err := csi.ParseHandle(j.Spec.Handle)
	if err != nil || s.volumesByHandle()[handle] != nil {
		return nil, s.client.strayJournal(j)
	}
	// It may have been the last volume to tell the region from.
	s.region = cmp.Or(s.region, handle.Region)
	v, err := s.locateHandle(j.Claim(), nil, handle, j.Spec.Host)
	if err != nil {
		return nil, errors.Join(err, s.client.strayJournal(j))
	}
	return s.member(v, j), nil
}

func (c *Client) strayJournal(j *journal.Journal) error {
	return fmt.Errorf("claim %s no longer has the volume %s that its journal is about, and %s\nTo remove the journal: %s",
		j.Claim(), j.Spec.PersistentVolume, offline.PreparedCopy(j), c.commands.Kubectl("delete", "restores.kubepve.dev", j.Name, "-n", j.Namespace))
}

// resume returns the members that the operation of j still has to see to.
func (s *survey) resume(ctx context.Context, j *journal.Journal) ([]*member, error) {
	if err := s.widen(ctx, j); err != nil {
		return nil, err
	}
	present, missing := s.journalsOf(j)
	var members []*member
	begun, released := false, true
	for _, one := range present {
		if one.Spec.Aborting && one.Spec.Operation == journal.Restore {
			return nil, s.client.busy(one)
		}
		begun, released = begun || one.Spec.Phase != journal.Preparing, released && one.Spec.Phase.Released()
		m, err := s.memberOf(one)
		if err != nil {
			return nil, err
		}
		if m.gone() {
			return nil, fmt.Errorf("claim %s: its volume %s has been deleted, so its %s cannot be finished; clear it away with: %s",
				m.key, one.Spec.PersistentVolume, s.client.operationOf(one).Kind, s.client.operationOf(one).AbortCommand)
		}
		members = append(members, m)
	}
	switch {
	case released:
		// Those without a journal have finished, and must not be done again.
		missing = nil
	case begun && len(missing) > 0:
		return nil, fmt.Errorf("the journal of %s has been removed, so its set cannot be finished; roll back the rest with: %s", missing[0], s.client.operationOf(j).AbortCommand)
	}
	var unwritten []*volume
	for _, claim := range missing {
		if other := s.journals[claim]; other != nil {
			return nil, s.client.busy(other)
		}
		v, err := s.locate(claim)
		if err != nil {
			return nil, err
		}
		unwritten = append(unwritten, v)
	}
	s.inspect(ctx)
	for _, v := range unwritten {
		if _, err := v.state(); err != nil {
			return nil, err
		}
		members = append(members, s.draft(v, j.Spec))
	}
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(a.key, b.key) })
	return members, nil
}
