package services

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/lists"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// ownerVMID returns the VMID that will own new volumes.
func ownerVMID(f *File, o *Observed) int {
	if config := cmp.Or(o.driver.stored, o.driver.running); config != nil && !f.writesConfig() {
		return config.ownerVMID
	}
	return f.driver.OwnerVMID
}

// checkOwnerVMID keeps the driver able to delete its volumes, and Proxmox from
// erasing them with a guest.
func (p *planner) checkOwnerVMID() {
	field, wanted := p.file.driverField+".ownerVMID", ownerVMID(p.file, p.Observed)
	guestOf := func(v topology.Volume) int {
		return slices.IndexFunc(p.site.Guests, func(g proxmox.Guest) bool { return g.VMID == v.Owner() })
	}
	// The driver gives a replicated volume to a VM of its own, named after it.
	volumes := slices.DeleteFunc(slices.Clone(p.volumes), func(v topology.Volume) bool {
		i := guestOf(v)
		return i >= 0 && v.PVName() != "" && p.site.Guests[i].Name == v.PVName()
	})
	inUse := slices.ContainsFunc(volumes, func(v topology.Volume) bool { return v.Owner() == wanted })

	current := cmp.Or(p.driver.running, p.driver.stored)
	if i := slices.IndexFunc(volumes, func(v topology.Volume) bool {
		if current == nil { // the names of its disks are all that is left of the config
			return !inUse && v.PVName() != "" && p.file.writesConfig()
		}
		return current.ownerVMID != wanted && v.Owner() == current.ownerVMID
	}); i >= 0 {
		p.refuse(field, "it would be %d, but PersistentVolume %s belongs to %d, and the driver cannot delete a volume of another owner: keep %[3]d while there are such volumes",
			wanted, volumes[i].PV.Name, volumes[i].Owner())
		return
	}
	if wanted != p.file.driver.OwnerVMID && p.file.driver.OwnerVMID != csi.DefaultOwnerVMID {
		p.warnAt(field, "this has no effect: the driver's config is not this file's to write, and says %d", wanted)
	}

	const risk = "guest %d exists, and Proxmox takes it for the owner of %s: destroying it can erase %s"
	if p.ownerTaken && !inUse {
		p.refuse(field, risk+"; choose an ID that no guest has", wanted, "every volume", "them all")
	}
	owned := map[int][]string{}
	for _, v := range volumes {
		if v.Region == p.file.region && (guestOf(v) >= 0 || p.ownerTaken && v.Owner() == wanted) {
			owned[v.Owner()] = append(owned[v.Owner()], v.PV.Name)
		}
	}
	for _, vmid := range slices.Sorted(maps.Keys(owned)) {
		p.warn(risk, vmid, fmt.Sprintf("%s (%s)", words.Count(len(owned[vmid]), "volume"), owned[vmid][0]), "the data")
	}
}

// checkConfig refuses a config with which the driver would not start, or would lose its volumes.
func (p *planner) checkConfig() {
	f := p.file
	if f.writesConfig() {
		rewritten := slices.ContainsFunc(p.tokens, func(s change.Step) bool { return s.Name == addons.DriverCredential })
		if i := slices.IndexFunc(p.volumes, func(v topology.Volume) bool { return v.Region != f.region }); rewritten && i >= 0 {
			p.refuse("spec.proxmox.region", "it is %q, but PersistentVolume %s is in %q and could no longer be attached: set it to %[3]s",
				f.region, p.volumes[i].PV.Name, p.volumes[i].Region)
		}
		return
	}
	secret := f.driver.Namespace.Name + "/" + f.configSecret
	switch stored := p.driver.stored; {
	case f.driver.Delivery == spec.DeliveryExternal:
	case p.driver.storedErr != nil:
		p.refuse("spec.driverToken", "%v", p.driver.storedErr)
	case stored == nil:
		p.refuse("spec.driverToken", "the driver would not start, because there is no Secret %s with its config: "+
			"make that first, or have it made with {create: true} or {value: {env: NAME}}", secret)
	case !slices.Contains(stored.regions, f.region):
		p.refuse("spec.proxmox.region", "the driver's config in Secret %s has no region %s; its first is %s", secret, f.region, stored.regions[0])
	}
}

// checkClasses refuses a StorageClass that its storage cannot serve.
func (p *planner) checkClasses() {
	storages := slices.DeleteFunc(slices.Clone(p.site.Storages), func(s proxmox.Storage) bool { return s.Disabled || !s.Holds(proxmox.ContentImages) })
	var names []string
	for _, storage := range storages {
		names = append(names, storage.Name)
	}
	for i, class := range p.file.classes {
		field := fmt.Sprintf("spec.storageClasses[%d]", i)
		p.plan.Rights = append(p.plan.Rights, rights.SeeStorage(class.Storage))
		if at := slices.Index(names, class.Storage); at >= 0 {
			p.checkClass(field, class, storages[at])
		} else if err := p.site.lacks(rights.SeeStorage(class.Storage)); err != nil {
			p.refuse(field+".storage", "%v", err)
		} else {
			p.refuse(field+".storage", "Proxmox has no enabled storage %s that holds disk images; it has %s",
				class.Storage, cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
}

func (p *planner) checkClass(field string, class spec.StorageClass, storage proxmox.Storage) {
	if storage.Type == "cifs" {
		p.refuse(field+".storage", "%s is CIFS, which the driver refuses; choose another storage", storage.Name)
	}
	if class.Format == "qcow2" && storage.Path == "" {
		p.refuse(field+".format", "%s is %s, which keeps no files, so the driver would ignore this", storage.Name, storage.Type)
	}
	zones := class.Zones
	if class.Replicate != nil {
		zones = slices.Concat(zones, class.Replicate.Zones)
		if storage.Type != "zfspool" {
			p.refuse(field+".replicate", "%s is %s, and only ZFS can be replicated", storage.Name, storage.Type)
		}
	}
	var hosts []string
	for _, host := range p.site.Hosts {
		hosts = append(hosts, host.Name)
	}
	for _, zone := range zones {
		if !slices.Contains(hosts, zone) {
			p.refuse(field+".zones", "Proxmox has no host %s; it has %s", zone, strings.Join(hosts, ", "))
		} else if !storage.OnHost(zone) {
			p.refuse(field+".zones", "host %s does not have the storage %s", zone, storage.Name)
		}
	}
}

// warnOfMissing names what is another's to make, so that nobody counts on
// snapshots that are never taken.
func (p *planner) warnOfMissing() {
	for _, needed := range p.file.neededSecrets() {
		secret := needed.namespace + "/" + needed.name
		if keys := lists.Filter(needed.keys, func(key string) bool { return slices.Contains(p.missingKeys[secret], key) }); len(keys) > 0 {
			p.warn("%s until Secret %s holds %s", needed.without, secret, strings.Join(keys, " and "))
		}
	}
	if len(p.missingExternal) > 0 {
		p.warnAt(p.file.driverField+".delivery", "the cluster lacks %s, which external leaves to kustomize-fn; apply the function's output",
			words.List(p.missingExternal, "and"))
	}
}
