package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/snapshot/internal/journal"
	"github.com/kubepve/kubepve/snapshot/storage"
)

// RecoverOptions says which lost claims to make again. The Selection has no Workloads.
// Its Cluster is needed only if several earlier clusters have left something.
type RecoverOptions struct {
	Selection
	// From has the backups. If it is nil, only disks and snapshots count.
	From Archive
	// Volume limits one claim to what is left of the PersistentVolume of this name.
	Volume string
	// Place is for the volumes that are copied. A disk that is taken over stays where it is.
	Place Place
	// Timeout bounds the wait for each claim to be bound.
	Timeout time.Duration
}

// PlanRecover finds the claims that are gone, and for each the newest of a disk that
// has survived, a snapshot and a backup. It changes nothing; [Client.Restore] makes
// the claims and their volumes, so that their own manifests then apply to them.
//
// It overwrites no claim, and takes no disk that a VM holds. A disk that another
// cluster may own is copied. A cluster that has disks attached, or has made backups
// since this one was created, is alive, and counts only if the selection names it.
func (c *Client) PlanRecover(ctx context.Context, opts RecoverOptions) (*RestorePlan, error) {
	switch {
	case len(opts.Workloads) > 0:
		return nil, errors.New("a workload's claims cannot be told once they are gone; name the claims, or their namespace")
	case opts.Volume != "" && len(opts.Claims) != 1:
		return nil, errors.New("a volume is recovered as one claim, so name that")
	}
	s, err := c.survey(ctx, opts.Selection)
	if err != nil {
		return nil, err
	}
	if s.region == "" {
		return nil, fmt.Errorf("no volume is left to tell the driver's region from; %w", ErrNoRegion)
	}
	r := &recovery{survey: s, opts: opts, plan: &RestorePlan{Volumes: []RestoreVolume{}, timeout: cmp.Or(opts.Timeout, DefaultTimeout)}}
	left, err := r.findLeft(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range opts.Claims {
		if claim := key(opts.scope(), name); left[claim] == nil && s.claims[claim] == nil && opts.allows(split(claim)) {
			return nil, errors.Join(append([]error{fmt.Errorf("a disk, snapshot or backup of claim %s: %w", claim, ErrNotFound)}, r.hints()...)...)
		}
	}
	// An earlier run may have chosen the host for some of a pod's claims.
	for _, claim := range s.claims {
		from, errFrom := csi.ParseHandle(claim.Annotations[restoredVolume])
		on, _ := split(claim.Annotations[unboundOn])
		if pv := s.volumeOf(claim); pv != nil {
			handle, _ := csi.HandleOf(pv)
			on = handle.Zone
		}
		if errFrom == nil && on != "" && on != from.Zone && !s.isOnline(from.Zone) {
			s.newHosts[claim.Namespace+" "+from.Zone] = on
		}
	}
	for _, claim := range slices.Sorted(maps.Keys(left)) {
		if err := r.planClaim(ctx, claim, left[claim]); err != nil {
			err = fmt.Errorf("claim %s: %w", claim, err)
			r.plan.refused, r.plan.Refused = append(r.plan.refused, err), append(r.plan.Refused, err.Error())
		}
	}
	r.warnOfMovedDisks(ctx)
	r.warnOfMixedSets()
	if len(left) == 0 && opts.scope() != "" && len(s.claims) == 0 {
		return nil, errors.Join(append([]error{fmt.Errorf("a disk, snapshot or backup from namespace %s: %w", opts.scope(), ErrNotFound)}, r.hints()...)...)
	}
	r.plan.Warnings = s.warnings
	r.plan.sealed = seal(r.plan)
	return r.plan, nil
}

type recovery struct {
	*survey
	opts RecoverOptions
	plan *RestorePlan
	// holders says, by handle, who has a surviving disk.
	holders map[string]string
	// expected are the storages that a class, a volume or a backup names.
	expected map[*store]bool
}

func (r *recovery) hints() (hints []error) {
	for _, warning := range r.warnings {
		hints = append(hints, errors.New(warning))
	}
	return hints
}

// findLeft returns all that is left of the chosen claims. Of equally new ones,
// the disk comes last, and the backup first.
func (r *recovery) findLeft(ctx context.Context) (sources, error) {
	copies, err := r.findCopies(ctx)
	if err != nil {
		return nil, err
	}
	survivors, err := r.findSurvivors(ctx, copies)
	if err != nil {
		return nil, err
	}
	for _, p := range r.sortedStores() {
		switch {
		case p.err == nil || !r.expected[p]:
		case errors.Is(p.err, ErrNotFound):
			r.warn("%v\nIf that storage comes back, the disks and snapshots on it may be newer than what is recovered", p.err)
		case errors.Is(p.err, errOffline):
			r.warn("host %s is offline, so the disks and snapshots on its %s are not counted, and may be newer", p.host, p.storage)
		default:
			return nil, fmt.Errorf("%w\nIt may hold newer data than any backup, so nothing is recovered while it is online and cannot be read", p.err)
		}
		if err := p.newerFormat(); err != nil {
			return nil, err
		}
	}

	// What somebody chose to replace is nobody's latest state.
	found := slices.DeleteFunc(copies, func(one located) bool {
		return one.Kind != BackupBase && !(RestoreOptions{Latest: true}).accepts(one.stored)
	})
	r.holders = map[string]string{}
	alive := map[string]string{}
	for _, d := range survivors {
		if r.holders[d.Handle] = d.holder; d.holder != "" && d.pv == nil && d.Cluster != r.clusterID {
			alive[d.Cluster] = d.holder
		}
		found = append(found, d.located)
	}
	// A cluster that shares only the repository has no disk here to show it.
	for _, one := range r.backups {
		if alive[one.Cluster] == "" && one.Cluster != r.clusterID && one.Created.After(r.born.Add(time.Second)) {
			alive[one.Cluster] = "it has made backups since this cluster was created"
		}
	}
	found = slices.DeleteFunc(found, func(one located) bool {
		return !r.selection.Matches(one.Namespace, one.Claim, one.labels()) || r.opts.Volume != "" && one.volumeName() != r.opts.Volume
	})
	slices.SortStableFunc(found, func(a, b located) int { return a.Created.Compare(b.Created) })
	if found, err = r.chooseClusters(found, alive); err != nil {
		return nil, err
	}
	left := sources{}
	left.add(found...)
	return left, nil
}

// findCopies returns the backups and snapshots of every cluster and claim.
func (r *recovery) findCopies(ctx context.Context) ([]located, error) {
	if r.opts.From != nil {
		r.selection.Cluster = ""
		err := r.readBackups(ctx, r.opts.From)
		if r.selection.Cluster = r.opts.Cluster; cmp.Or(err, r.unreadBackups) != nil {
			return nil, cmp.Or(err, r.unreadBackups)
		}
	}
	copies, owners := slices.Clone(r.backups), r.volumesByHandle()
	storages := maps.Clone(owners)
	for _, one := range copies {
		storages[csi.Handle{Storage: one.Storage}] = nil
	}
	if err := r.addEveryPool(ctx, storages); err != nil {
		return nil, err
	}
	for handle := range owners {
		if p, err := r.store(handle.Zone, handle.Storage, ""); err == nil && handle.Region == r.region {
			p.disks = append(p.disks, handle.Disk)
		}
	}
	r.expected = map[*store]bool{}
	for _, p := range r.stores {
		r.expected[p] = true
	}
	// A volume may have been moved to any other.
	for _, config := range r.storages {
		if config.Holds("images") {
			storages[csi.Handle{Storage: config.Name}] = nil
		}
	}
	if err := r.addEveryPool(ctx, storages); err != nil {
		return nil, err
	}
	r.inspect(ctx)
	for _, p := range r.sortedStores() {
		config, _ := r.storageConfig(p.storage)
		for _, stored := range p.report.Snapshots {
			// A volume that was made by hand can take a local storage for a shared one, which is then seen twice.
			if p.zone == "" && !config.Shared && !slices.Contains(p.disks, stored.Volume) {
				continue
			}
			if one, ours := r.attribute(p, stored, owners[r.handle(p, stored.Volume)]); one.Claim != "" {
				if ours && one.Cluster == "" {
					one.Cluster = r.clusterID
				}
				copies = append(copies, one)
			}
		}
	}
	return copies, nil
}

// isOwn counts what a volume of this cluster leaves no doubt about: its disk and its snapshots.
func (r *recovery) isOwn(one located) bool {
	return one.Cluster == r.clusterID || one.Kind != FromBackup && one.pv != nil
}

// chooseClusters leaves what the chosen cluster has left or, with none, this cluster and one earlier.
// found is oldest first.
func (r *recovery) chooseClusters(found []located, alive map[string]string) ([]located, error) {
	// own has the newest that this cluster has left of each claim that is gone.
	own := map[string]located{}
	for _, one := range found {
		if r.isOwn(one) && r.claims[one.key()] == nil {
			own[one.key()] = one
		}
	}
	if r.selection.Cluster != "" {
		for _, claim := range slices.Sorted(maps.Keys(own)) {
			if one := own[claim]; !r.selection.MatchesCluster(one.Cluster) {
				r.warn("this cluster has %s of %s, from %s, which is left out; to take that: %s",
					one, claim, one.Created.Format(time.RFC3339), r.client.command("recover", []string{claim}))
			}
		}
		return slices.DeleteFunc(found, func(one located) bool { return !r.selection.MatchesCluster(one.Cluster) }), nil
	}
	var earlier []located
	clusters := map[string]bool{}
	found = slices.DeleteFunc(found, func(one located) bool {
		switch {
		case r.isOwn(one):
		case alive[one.Cluster] != "":
			r.warn("cluster %s is left out, since it seems to be running: %s. To copy its snapshots and backups all the same: %s",
				ShortID(one.Cluster), alive[one.Cluster], r.client.commands.Plugin("recover", "-n", one.Namespace, "--from-cluster", ShortID(one.Cluster)))
			return true
		case r.claims[one.key()] == nil && !one.Created.Before(own[one.key()].Created):
			earlier, clusters[one.Cluster] = append(earlier, one), true
		}
		return false
	})
	if len(clusters) > 1 {
		err := severalClusters(earlier)
		if len(own) > 0 {
			err = fmt.Errorf("%w\n  %s, which is this cluster: %s", err, ShortID(r.clusterID), words.Count(len(own), "claim"))
		}
		return nil, err
	}
	return found, nil
}

func (r *recovery) planClaim(ctx context.Context, claim string, left []located) error {
	existing := r.claims[claim]
	if existing != nil {
		i := slices.IndexFunc(left, func(one located) bool { return one.isSourceOf(existing) })
		switch source, _ := cloneSource(existing); {
		case source != claim:
			r.explainExisting(claim, left)
			return nil
		case i < 0:
			return errors.New("what it was being recovered from is gone; delete the claim, and recover it again")
		}
		left = left[i : i+1]
	}
	source, err := r.newest(left)
	if err != nil {
		return err
	}
	for _, other := range slices.Backward(left) {
		if other.lineage() != source.lineage() && existing == nil {
			r.warn("%s had another volume before, and this one may have been made empty; for the earlier one: %s",
				claim, r.client.command("recover", []string{claim}, "--from-volume", other.volumeName()))
			break
		}
	}
	opts := cloneOptions{key: claim, choice: journal.Choice{Latest: true}, place: r.opts.Place, recovered: true}
	if source.Kind == FromDisk {
		opts.adopt, err = r.mayAdopt(ctx, source), source.describeDisk(ctx)
		if existing != nil {
			// It goes on as it began.
			opts.adopt = existing.Annotations[unboundOn] == ""
		}
	} else {
		err = source.readManifests(ctx)
	}
	if err != nil {
		return err
	}
	return r.planClone(ctx, r.plan, source, opts)
}

// warnOfMixedSets names the namespaces whose claims come back from different moments.
func (r *recovery) warnOfMixedSets() {
	first := map[string]located{}
	for _, c := range r.plan.clones {
		one := c.source
		if other, seen := first[one.Namespace]; !seen {
			first[one.Namespace] = one
		} else if other.stored.Set != one.stored.Set {
			r.warn("the claims of namespace %s come from different moments. If one pod has several of them, restore those together afterwards, with --latest or --backup latest", one.Namespace)
		}
	}
}

// newest returns the newest that can be used.
func (r *recovery) newest(left []located) (located, error) {
	var problems []error
	for _, one := range slices.Backward(left) {
		var problem error
		switch holder := r.holders[one.Handle]; {
		case one.Kind == FromDisk && one.store.report.Interrupted[one.stored.Volume] != "":
			problem = fmt.Errorf("%s: %w", one, storage.ErrInterrupted)
		case one.Kind == FromDisk && holder != "" && !r.beingAdopted(one):
			problem = fmt.Errorf("%s has its newest data, and is in use: %s", one, holder)
			if one.pv != nil || one.Cluster == r.clusterID {
				return located{}, fmt.Errorf("%w; recover it when that has let go", problem)
			}
		case one.Kind == FromBackup && one.backup.Damage != "":
			problem = fmt.Errorf("%s is damaged: %s", one, one.backup.Damage)
		default:
			for _, problem := range problems {
				r.warn("%s gets something older: %v", one.key(), problem)
			}
			return one, nil
		}
		problems = append(problems, problem)
	}
	return located{}, errors.Join(problems...)
}

func (r *recovery) beingAdopted(disk located) bool {
	return disk.pv != nil && r.isBeingAdopted(disk.pv)
}

// explainExisting says what can be done for a claim that is there, but without its data.
func (r *recovery) explainExisting(claim string, left []located) {
	existing := r.claims[claim]
	v, err := r.locate(claim)
	if err == nil {
		_, err = v.state()
	}
	if errors.Is(err, errOffline) || errors.Is(err, ErrNotFound) || errors.Is(err, errNoPlace) {
		r.warn("%v\nThat claim exists, and is left alone. If its disk is lost for good, delete it and recover it again: %s",
			err, r.client.commands.Kubectl("delete", "pvc", existing.Name, "-n", existing.Namespace))
		return
	}
	for _, one := range slices.Backward(left) {
		if one.lineage() == csi.BeforeMoves(existing.Spec.VolumeName) || existing.Annotations[restoredFrom] != "" {
			continue
		}
		how := "restore it: " + r.client.command("restore", []string{claim}, one.flags()...)
		if one.Kind == FromDisk || one.backup == nil && one.pv == nil && one.Cluster != r.clusterID || r.volumeOf(existing) == nil {
			how = r.recoverCommand(claim, one.volumeName())
		}
		r.warn("%s exists, and is left alone. If it was made empty, %s has its earlier data; %s", claim, one, how)
		return
	}
}

// labels returns those that the claim had.
func (one located) labels() map[string]string {
	if one.backup != nil {
		return one.backup.Labels
	}
	found := map[string]string{}
	for name, value := range one.stored.Extra {
		if label, is := strings.CutPrefix(name, keyLabel); is {
			found[label] = value
		}
	}
	return found
}
