package audit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
)

// The shares of a pool that must stay free. Below the second, snapshots are
// refused by default.
const (
	poolWarningFree = 0.2
	poolErrorFree   = 0.1
)

// usedPlaces returns the driver's storages, and those that hold the nodes' own
// disks: a full pool stops every guest on it.
func (s *survey) usedPlaces() []place {
	boot := map[place]bool{}
	for _, n := range s.nodes {
		if n.vm == nil {
			continue
		}
		for _, disk := range n.vm.Disks {
			if !disk.CDROM {
				boot[place{n.vm.Ref.Host, disk.Storage}], boot[place{"", disk.Storage}] = true, true
			}
		}
	}
	var places []place
	named := s.namedStorages()
	for _, storage := range s.storages {
		for _, at := range s.places(storage) {
			if named[storage.Name] || boot[at] || storage.Shared && boot[place{"", storage.Name}] {
				places = append(places, at)
			}
		}
	}
	return places
}

func (s *survey) thinPlaces() []place {
	return slices.DeleteFunc(s.usedPlaces(), func(at place) bool { storage, _ := s.storage(at.storage); return storage.Type != "lvmthin" })
}

func (s *survey) status(at place) (proxmox.StorageStatus, error) {
	r := s.space[at.host]
	i := slices.IndexFunc(r.value, func(status proxmox.StorageStatus) bool { return status.Name == at.storage })
	if r.err != nil || i < 0 || !r.value[i].Active || r.value[i].Total == 0 {
		return proxmox.StorageStatus{}, cmp.Or(r.err, fmt.Errorf("storage %s is not active", at))
	}
	return r.value[i], nil
}

// hiddenStorages says which of the storages in use the token may not see.
func (s *survey) hiddenStorages() []error {
	var reasons []error
	used := maps.Clone(s.namedStorages())
	for _, n := range s.nodes {
		if n.vm == nil {
			reasons = append(reasons, n.unknown)
			continue
		}
		for _, disk := range n.vm.Disks {
			if !disk.CDROM && disk.Storage != "" {
				used[disk.Storage] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(used)) {
		if _, listed := s.storage(name); !listed {
			reasons = append(reasons, fmt.Errorf("storage %s does not exist, or the token lacks Datastore.Audit on it", name))
		}
	}
	return reasons
}

func (e *examination) poolLow(at place, what string, free float64, evidence, mend string) {
	if free >= poolWarningFree {
		return
	}
	f := Finding{
		Severity: Warning, Subject: at.host + "/" + at.storage, Summary: fmt.Sprintf("the storage has %.0f%% of its %s left", 100*free, what),
		Evidence: []string{evidence, "when it is full, writes hang and then fail for every disk on it"}, Mend: mend,
	}
	if storage, _ := e.storage(at.storage); storage.Shared {
		f.Subject = at.storage
	}
	if free < poolErrorFree {
		f.Severity = Error
	}
	e.found(f)
}

func checkPoolData(e *examination) {
	e.blind(e.hiddenStorages()...)
	for _, at := range e.usedPlaces() {
		status, err := e.status(at)
		if e.blind(err) {
			continue
		}
		// Which snapshots can be spared is for their owner to say.
		mend := e.commands.Plugin("snapshot list", "-A")
		if storage, _ := e.storage(at.storage); storage.Type == "lvmthin" {
			mend = hostCommand("lvextend", "--extents", "+20%LV", storage.VolumeGroup+"/"+storage.ThinPool)
		}
		evidence := fmt.Sprintf("%s of %s are used on %s", words.Size(status.Used), words.Size(status.Total), at.host)
		e.poolLow(at, "space", float64(status.Free)/float64(status.Total), evidence, mend)
	}
}

func checkPoolMetadata(e *examination) {
	e.blind(e.hiddenStorages()...)
	for _, at := range e.thinPlaces() {
		storage, _ := e.storage(at.storage)
		if free, err := e.metadataFree(at, storage); !e.blind(err) {
			pool := storage.VolumeGroup + "/" + storage.ThinPool
			e.poolLow(at, "metadata", free, fmt.Sprintf("thin pool %s on %s has used %.0f%% of its metadata", pool, at.host, 100*(1-free)),
				hostCommand("lvextend", "--poolmetadatasize", "+1G", pool))
		}
	}
}

func (e *examination) metadataFree(at place, storage proxmox.Storage) (float64, error) {
	pools := e.setup.thinPools[at.host]
	for _, pool := range pools.value {
		if pool.VolumeGroup == storage.VolumeGroup && pool.Name == storage.ThinPool && pool.MetadataTotal > 0 {
			return 1 - float64(pool.MetadataUsed)/float64(pool.MetadataTotal), nil
		}
	}
	measured := e.setup.hostPools.value
	if i := slices.IndexFunc(measured, func(p snapshot.Pool) bool { return p.Host == at.host && p.Storage == at.storage }); i >= 0 {
		return measured[i].ThinMetadataFree, nil
	}
	if errors.Is(pools.err, proxmox.ErrForbidden) {
		return 0, errors.New("the token lacks Sys.Audit on /")
	}
	return 0, cmp.Or(pools.err, fmt.Errorf("%s does not report the thin pool of storage %s", at.host, at.storage))
}
