package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
)

// MoveOptions says which volumes go where. The claims that a pod mounts move together.
type MoveOptions struct {
	Selection
	// Host is a Proxmox host, and empty for a shared Storage or to stay on the same one.
	Host string
	// Storage defaults to the one of the same name.
	Storage string
	// Abort rolls an unfinished move back, and needs no Host or Storage.
	Abort bool
	StopOptions
}

// MovePlan is what [Client.Move] will do. It has no Volumes if all are there already.
type MovePlan struct {
	Volumes []MoveVolume `json:"volumes"`
	Abort   bool         `json:"abort,omitempty"`
	// Unfinished is the move that is taken over, if there is one.
	Unfinished *Operation `json:"unfinished,omitempty"`
	// Stop is nil if no pod needs to be kept away.
	Stop     *Stop    `json:"stop,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	sealed    sealed
	offline   *offline.Plan
	moves     map[string]*move
	clusterID string
}

// MoveVolume is one volume of a move.
type MoveVolume struct {
	Namespace string     `json:"namespace"`
	Claim     string     `json:"claim"`
	From      csi.Handle `json:"from"`
	To        csi.Handle `json:"to"`
	Size      int64      `json:"size"`
	// Data is how much of it is copied, or 0 if that is not known beforehand.
	Data int64 `json:"data,omitempty"`
	// Live means that it is copied while the pods run. TracksChanges means that only
	// what has changed is read once they have stopped; otherwise all is, to find that.
	Live          bool `json:"live"`
	TracksChanges bool `json:"tracksChanges"`
	// UndoVolume is the Released PersistentVolume that keeps the old disk.
	UndoVolume string `json:"undoVolume"`
}

// move is a volume on its way.
type move struct {
	*volume
	id     string
	to     *store
	target csi.Handle
	// before and after are the PersistentVolume.
	before, after *corev1.PersistentVolume
	size          int64
}

// PlanMove checks that volumes can be moved, and changes nothing: that there is room, that
// a node there can run each pod, and that no pod leaves another claim behind. If the same
// move is unfinished, the plan is to finish it; if another is, the error matches [ErrBusy].
func (c *Client) PlanMove(ctx context.Context, opts MoveOptions) (*MovePlan, error) {
	if opts.Host+opts.Storage == "" && !opts.Abort {
		return nil, ErrNoTarget
	}
	s, err := c.survey(ctx, opts.Selection)
	if err != nil {
		return nil, err
	}
	claims, err := s.selected(ctx)
	if err != nil {
		return nil, err
	}
	// A claim has no volume for a moment, and is then in no choice by label or namespace.
	for claim, j := range s.journals {
		if lost := s.claims[claim]; j.Spec.Operation == journal.Move && lost != nil && s.selection.Matches(lost.Namespace, lost.Name, lost.Labels) {
			claims = append(claims, claim)
		}
	}
	slices.Sort(claims)
	claims = slices.Compact(claims)

	plan := &MovePlan{Volumes: []MoveVolume{}, Abort: opts.Abort, moves: map[string]*move{}, clusterID: s.clusterID}
	request := offline.Request{Abort: opts.Abort}
	same, err := s.earlierMove(claims, opts, &request)
	var members []*member
	switch {
	case err != nil:
	case same != nil:
		plan.Unfinished = new(c.operationOf(same))
		members, err = s.resumeMove(ctx, plan, same, claims, opts)
	case opts.Abort:
		err = missingError("there is no unfinished move")
	default:
		members, err = s.newMove(ctx, plan, claims, opts)
	}
	if err == nil && len(members) > 0 {
		stops := func(m *member) bool { return !m.Released() && (!opts.Abort || m.MayBeChanged()) }
		plan.offline, plan.Stop, err = s.planStop(ctx, request, members, stops, opts.StopOptions)
	}
	if err != nil {
		return nil, err
	}
	plan.Warnings = s.warnings
	plan.sealed = seal(plan)
	return plan, nil
}

// ErrNoTarget means that [MoveOptions] name neither a host nor a storage.
var ErrNoTarget = errors.New("say which host or storage the volumes go to")

func (c *Client) moveCommand(claims []string, to csi.Handle) string {
	if to.Shared() {
		return c.command("move", claims, "--to-storage", to.Storage)
	}
	return c.command("move", claims, "--to-host", to.Zone, "--to-storage", to.Storage)
}

// moveBackCommand takes each claim to where it came from.
func (c *Client) moveBackCommand(members []*offline.Member) string {
	claims := map[csi.Handle][]string{}
	for _, m := range members {
		from := csi.Handle{Zone: m.Handle.Zone, Storage: m.Handle.Storage}
		claims[from] = append(claims[from], m.Key())
	}
	var commands []string
	for from, claims := range claims {
		commands = append(commands, c.moveCommand(claims, from))
	}
	slices.Sort(commands)
	return strings.Join(commands, " && ")
}

// earlierMove returns a journal of this very move. One of another that only waits for its
// pods gives way, since they may never start where it took them.
func (s *survey) earlierMove(claims []string, opts MoveOptions, request *offline.Request) (*journal.Journal, error) {
	for _, claim := range claims {
		j := s.journals[claim]
		if j == nil {
			continue
		}
		if j.Spec.Operation != journal.Move || j.Spec.Aborting && !opts.Abort {
			return nil, s.client.busy(j)
		}
		to, _ := csi.ParseHandle(j.Spec.Target.Handle)
		if opts.Abort || (to.Shared() && opts.Storage != "" || cmp.Or(opts.Host, to.Zone) == to.Zone) && cmp.Or(opts.Storage, to.Storage) == to.Storage {
			return j, nil
		}
		if !j.Spec.Phase.Released() {
			return nil, s.client.busy(j)
		}
		request.Replaces = append(request.Replaces, j)
	}
	return nil, nil
}

func (s *survey) newMove(ctx context.Context, plan *MovePlan, claims []string, opts MoveOptions) ([]*member, error) {
	moves, err := s.findTargets(ctx, claims, newID(), opts)
	if err != nil || len(moves) == 0 {
		return nil, err
	}
	shared := journal.Spec{ID: moves[0].id, Operation: journal.Move}
	for _, m := range moves {
		shared.Claims = append(shared.Claims, m.key)
	}
	var members []*member
	for _, m := range moves {
		one, err := s.draftMove(ctx, plan, m, shared)
		if err != nil {
			return nil, err
		}
		members = append(members, one)
	}
	return members, s.checkPodsCanFollow(ctx, plan.moves)
}

// findTargets leaves out the volumes that are where they should be.
func (s *survey) findTargets(ctx context.Context, claims []string, id string, opts MoveOptions) (moves []*move, err error) {
	volumes, problems := s.locateAll(claims)
	s.inspect(ctx)
	for _, v := range volumes {
		m := &move{volume: v, id: id, before: v.pv}
		_, err := v.state()
		if err = cmp.Or(err, v.checkCloses("restore a snapshot to a new claim")); err == nil {
			m.to, err = s.targetOf(ctx, v, opts)
		}
		if problems = append(problems, err); err == nil && (m.to.zone != v.store.zone || m.to.storage != v.store.storage) {
			moves = append(moves, m)
		}
	}
	if err := errors.Join(problems...); err != nil || len(volumes) == 0 {
		return nil, cmp.Or(err, errNoClaims)
	}
	for _, m := range moves {
		// No other move has this name, so one that was taken over can never reach another's disk.
		m.target = s.handle(m.to, m.to.ops.DiskName(s.ownerVMID(ctx), m.pv.Name+moveSuffix(id)))
	}
	return moves, nil
}

func (s *survey) targetOf(ctx context.Context, v *volume, opts MoveOptions) (*store, error) {
	name, host := cmp.Or(opts.Storage, v.store.storage), opts.Host
	config, err := s.storageConfig(name)
	switch {
	case err != nil:
	case config.Disabled || !config.Holds("images"):
		err = fmt.Errorf("storage %s is disabled, or is not for disk images", name)
	case config.Shared && opts.Storage == "":
		err = fmt.Errorf("it is on the shared storage %s, which every host reaches; to put it on one host, name a storage there", name)
	case config.Shared:
		return s.ready(ctx, "", name)
	case cmp.Or(host, v.store.zone) == "":
		err = fmt.Errorf("storage %s is not shared, so name a host too", name)
	case !config.OnHost(cmp.Or(host, v.store.zone)):
		err = fmt.Errorf("host %s has no storage %s", cmp.Or(host, v.store.zone), name)
	default:
		return s.ready(ctx, cmp.Or(host, v.store.zone), name)
	}
	return nil, fmt.Errorf("claim %s: %w", v.key, err)
}

// draftMove counts a volume against its target's room, and returns it with a journal to be.
func (s *survey) draftMove(ctx context.Context, plan *MovePlan, m *move, shared journal.Spec) (*member, error) {
	data, err := m.store.ops.Allocated(ctx, m.handle.Disk)
	if err == nil {
		err = checkRoom(m.to, m.to.report.Space, data)
	}
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", m.key, err)
	}
	m.to.report.Space.Free -= data
	if err := m.to.report.Space.Check(DefaultMinFree); err != nil {
		s.warn("storage %s, after the move: %v", m.to, err)
	}
	one := s.draft(m.volume, shared)
	one.Journal.Spec.Target = &journal.Target{Handle: m.target.String(), Host: m.to.host, Size: m.store.report.Volumes[m.handle.Disk].Size, Volume: corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: m.pv.Name, Labels: m.pv.Labels, Annotations: m.pv.Annotations, OwnerReferences: m.pv.OwnerReferences}, Spec: m.pv.Spec,
	}}
	s.addMove(plan, m, one, data)
	return one, nil
}

func (s *survey) addMove(plan *MovePlan, m *move, one *member, data int64) {
	m.before, m.size = &one.Journal.Spec.Target.Volume, one.Journal.Spec.Target.Size
	m.after = m.before.DeepCopy()
	m.after.Spec.CSI.VolumeHandle = m.target.String()
	s.settle(m.after, located{Snapshot: Snapshot{Host: m.store.zone, Storage: m.store.storage}}, m.to)
	delete(m.after.Spec.CSI.VolumeAttributes, "storageFormat")
	plan.moves[m.key] = m
	plan.Volumes = append(plan.Volumes, MoveVolume{
		Namespace: one.Journal.Namespace, Claim: one.Journal.Name, From: m.handle, To: m.target, Size: m.size, Data: data,
		Live: m.live(), TracksChanges: m.store.ops.TracksChanges(), UndoVolume: m.undoName(),
	})
}

func (m *move) live() bool { return m.store.report.Space.Instant }

func (m *move) undoName() string { return m.before.Name + "-before" + moveSuffix(m.id) }

func moveSuffix(id string) string { return "-move-" + id[:min(len(id), 6)] }

// resumeMove returns the members that the move of j still has to see to.
func (s *survey) resumeMove(ctx context.Context, plan *MovePlan, j *journal.Journal, claims []string, opts MoveOptions) ([]*member, error) {
	if err := s.widen(ctx, j); err != nil {
		return nil, err
	}
	present, missing := s.journalsOf(j)
	var (
		members         []*member
		moves           []*move
		begun, released bool
	)
	for _, one := range present {
		m, err := s.moveOf(one)
		switch {
		case err != nil:
			return nil, err
		case !opts.Abort && m.claim == nil:
			return nil, fmt.Errorf("claim %s has been deleted, so its move cannot be finished; clear it away with: %s", m.key, s.client.operationOf(one).AbortCommand)
		}
		begun, released = begun || one.Spec.Phase != journal.Preparing, released || one.Spec.Phase.Released()
		members, moves = append(members, s.member(m.volume, one)), append(moves, m)
	}
	_, _ = s.locateAll(missing) // Their disks are asked about with the others.
	s.inspect(ctx)
	var all []*offline.Member
	for i, m := range moves {
		s.addMove(plan, m, members[i], 0)
		all = append(all, members[i].Member)
	}
	if i := slices.IndexFunc(all, func(m *offline.Member) bool { return m.Released() && !m.Journal.Spec.Aborting }); i >= 0 && opts.Abort {
		return nil, fmt.Errorf("claim %s has moved, and its pods may have written to it since; to take it back with all that: %s", all[i].Key(), s.client.moveBackCommand(all))
	}
	for _, m := range moves {
		// Without the host's answer, it would be copied with the pods stopped.
		if !opts.Abort && !begun && m.store.err != nil {
			return nil, fmt.Errorf("claim %s: %w", m.key, m.store.err)
		}
	}
	for _, claim := range claims {
		if !slices.Contains(j.Spec.Claims, claim) {
			s.warn("%s is left out: it is not in the move that is unfinished", claim)
		}
	}
	switch {
	case opts.Abort || released || len(missing) == 0:
		return members, nil
	case begun:
		return nil, fmt.Errorf("the journal of %s has been removed, so its set cannot be moved; roll back the rest with: %s", missing[0], s.client.operationOf(j).AbortCommand)
	}
	// It was cut short while it wrote its journals.
	unwritten, err := s.findTargets(ctx, missing, j.Spec.ID, opts)
	for _, m := range unwritten {
		one, draftErr := s.draftMove(ctx, plan, m, j.Spec)
		members, err = append(members, one), errors.Join(err, draftErr)
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(a.key, b.key) })
	return members, nil
}

// moveOf checks that a journal names no volume and no disk but its own claim's.
func (s *survey) moveOf(j *journal.Journal) (*move, error) {
	before := &j.Spec.Target.Volume
	source, errSource := csi.HandleOf(before)
	target, errTarget := csi.ParseHandle(j.Spec.Target.Handle)
	ref := before.Spec.ClaimRef
	if errSource != nil || errTarget != nil || source.String() != j.Spec.Handle || before.Name != j.Spec.PersistentVolume ||
		ref == nil || key(ref.Namespace, ref.Name) != j.Claim() || !strings.Contains(target.Disk, "-"+before.Name+moveSuffix(j.Spec.ID)) {
		return nil, s.client.strayJournal(j)
	}
	for _, v := range s.disks {
		ownDisk, ownName := v.Handle == source || v.Handle == target, csi.BeforeMoves(v.PV.Name) == csi.BeforeMoves(before.Name)
		if ownDisk && !ownName || v.PV.Name == before.Name && (!ownDisk || v.PV.Spec.ClaimRef == nil || v.PV.Spec.ClaimRef.UID != ref.UID) {
			return nil, s.client.strayJournal(j)
		}
	}
	s.region = cmp.Or(s.region, source.Region)
	v, err := s.locateHandle(j.Claim(), before, source, j.Spec.Host)
	if err != nil {
		return nil, err
	}
	if claim := s.claims[v.key]; claim != nil && claim.UID == ref.UID {
		v.claim = claim
	}
	m := &move{volume: v, id: j.Spec.ID, target: target}
	m.to, err = s.store(target.Zone, target.Storage, j.Spec.Target.Host)
	return m, err
}
