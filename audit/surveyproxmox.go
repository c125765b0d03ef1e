package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// place is a storage as one host sees it.
type place struct{ host, storage string }

func (p place) String() string { return p.storage + " on " + p.host }

func (s *survey) readCluster(ctx context.Context) error {
	pve := s.client.proxmox
	var reads errgroup.Group
	reads.Go(func() (err error) { s.guests, err = pve.Guests(ctx); return err })
	reads.Go(func() (err error) { s.hosts, err = pve.Hosts(ctx); return err })
	reads.Go(func() (err error) { s.storages, err = pve.Storages(ctx); return err })
	reads.Go(func() (err error) { s.rights, err = pve.Permissions(ctx, ""); return err })
	return reads.Wait()
}

// readHosts reads each VM's config and each storage's disks. What cannot be read
// keeps its error, for the checks that need it.
func (s *survey) readHosts(ctx context.Context) {
	pve := s.client.proxmox
	s.vms, s.free = map[int]*reading[*proxmox.VM]{}, map[int]*reading[bool]{}
	s.listings, s.space = map[place]*reading[[]proxmox.Volume]{}, map[string]*reading[[]proxmox.StorageStatus]{}
	var group sync.WaitGroup
	defer group.Wait()

	// A disk can be in any VM, not just a node's.
	for _, guest := range s.guests {
		if !guest.Container {
			s.vms[guest.VMID] = onHost(s, &group, guest.Host, func() (*proxmox.VM, error) { return pve.VM(ctx, guest.Ref()) })
		}
	}
	for _, vmid := range s.namedVMIDs() {
		if _, listed := s.guest(vmid); !listed && s.free[vmid] == nil {
			s.free[vmid] = &reading[bool]{}
			read(&group, s.free[vmid], func() (bool, error) { return pve.VMIDFree(ctx, vmid) })
		}
	}
	for _, host := range s.hosts {
		s.space[host.Name] = onHost(s, &group, host.Name, func() ([]proxmox.StorageStatus, error) { return pve.HostStorages(ctx, host.Name) })
	}
	// The region is not final yet, so the storages of every region are read.
	named := s.storagesOf(func(string) bool { return true })
	for _, storage := range s.storages {
		if !named[storage.Name] {
			continue
		}
		for _, at := range s.places(storage) {
			s.listings[at] = onHost(s, &group, at.host, func() ([]proxmox.Volume, error) {
				return pve.Volumes(ctx, at.host, at.storage, proxmox.ContentImages)
			})
		}
	}
}

// onHost does not wait for a host that is known to be down.
func onHost[T any](s *survey, group *sync.WaitGroup, host string, f func() (T, error)) *reading[T] {
	r := &reading[T]{}
	if s.online(host) {
		read(group, r, f)
	} else {
		r.err = fmt.Errorf("host %s is offline", host)
	}
	return r
}

func (s *survey) online(host string) bool {
	return slices.ContainsFunc(s.hosts, func(h proxmox.Host) bool { return h.Name == host && h.Online })
}

func (s *survey) guest(vmid int) (proxmox.Guest, bool) {
	i, found := slices.BinarySearchFunc(s.guests, vmid, func(g proxmox.Guest, vmid int) int { return g.VMID - vmid })
	if !found {
		return proxmox.Guest{}, false
	}
	return s.guests[i], true
}

// readVMs returns the VMs whose configs were read, by VMID.
func (s *survey) readVMs() []*proxmox.VM {
	var vms []*proxmox.VM
	for _, guest := range s.guests {
		if r := s.vms[guest.VMID]; r != nil && r.err == nil {
			vms = append(vms, r.value)
		}
	}
	return vms
}

// unreadVMs returns why there may be VMs whose configs are not known.
func (s *survey) unreadVMs() []error {
	var reasons []error
	// NoAccess on one VM does not show among the rights, but its VMID shows as taken.
	hidden := slices.ContainsFunc(slices.Collect(maps.Values(s.free)), func(free *reading[bool]) bool { return free.err == nil && !free.value })
	if hidden || !s.rights.Everywhere("/vms", "VM.Audit") {
		reasons = append(reasons, errors.New("the token lacks VM.Audit on all of /vms, so some VMs may be hidden"))
	}
	for _, guest := range s.guests {
		if r := s.vms[guest.VMID]; r != nil && r.err != nil && !errors.Is(r.err, proxmox.ErrNotFound) {
			reasons = append(reasons, r.err)
		}
	}
	return reasons
}

// namedVMIDs returns the VMIDs that Nodes claim, and the owners of the driver's disks.
func (s *survey) namedVMIDs() []int {
	var vmids []int
	for i := range s.kubeNodes {
		if vmid, ok := csi.NodeVMID(&s.kubeNodes[i]); ok {
			vmids = append(vmids, vmid)
		}
	}
	if s.scope.setup {
		vmids = slices.Concat(vmids, []int{s.ownerVMID()}, topology.Owners(topology.Volumes(s.pvs)))
	}
	return vmids
}

// ownerVMID is the VMID in the names of the driver's disks.
func (s *survey) ownerVMID() int {
	if s.driver.value != nil {
		return s.driver.value.Config.OwnerVMID
	}
	return csi.DefaultOwnerVMID
}

// driverStorages returns the visible storages that a class or a volume names.
func (s *survey) driverStorages() []proxmox.Storage {
	named := s.namedStorages()
	return slices.DeleteFunc(slices.Clone(s.storages), func(storage proxmox.Storage) bool { return !named[storage.Name] })
}

func (s *survey) namedStorages() map[string]bool {
	return s.storagesOf(func(region string) bool { return region == s.region })
}

func (s *survey) storagesOf(chosen func(region string) bool) map[string]bool {
	named := map[string]bool{}
	for _, class := range s.classes {
		if name := class.Parameters[csi.ParamStorage]; name != "" {
			named[name] = true
		}
	}
	for _, v := range topology.Volumes(s.pvs) {
		if chosen(v.Region) {
			named[v.Storage] = true
		}
	}
	return named
}

func (s *survey) storage(name string) (proxmox.Storage, bool) {
	i := slices.IndexFunc(s.storages, func(storage proxmox.Storage) bool { return storage.Name == name })
	if i < 0 {
		return proxmox.Storage{}, false
	}
	return s.storages[i], true
}

// places returns where to look to see all of a storage. For a shared one, one
// host is enough.
func (s *survey) places(storage proxmox.Storage) []place {
	var places []place
	for _, host := range s.hosts {
		if !storage.OnHost(host.Name) {
			continue
		}
		if storage.Shared && host.Online {
			return []place{{host.Name, storage.Name}}
		}
		places = append(places, place{host.Name, storage.Name})
	}
	return places
}

// seesDisks says why a listing may leave out the disks of an owner, or is nil.
func (s *survey) seesDisks(storage string, owner int) error {
	at := "/storage/" + storage
	if s.rights.Has(at, "Datastore.Allocate") || s.rights.Has(at, "Datastore.Audit") && s.rights.Has(vmPath(owner), "VM.Config.Disk") {
		return nil
	}
	return fmt.Errorf("the token sees the driver's disks on %s only with Datastore.Audit there and VM.Config.Disk on %s", storage, vmPath(owner))
}

func vmPath(vmid int) string { return fmt.Sprintf("/vms/%d", vmid) }
