package proxmoxtest

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // Proxmox's digest is SHA-1.
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

type guest struct {
	vmid      int
	host      *host
	container bool
	pool      string
	config    map[string]string
	// pending has an empty value for a deletion.
	pending map[string]string
	// run is nil while the guest is stopped.
	run *run
	// busy is the file lock, as against the lock in the config.
	busy bool
	// held are the slots that the guest refuses to unplug.
	held map[string]bool
	// reported is nil until the statistics know the guest.
	reported object
	// ha is its entry with the HA manager, or nil.
	ha       map[string]string
	firewall firewall
}

func (s *Simulator) claim(h *host, vmid int) (*guest, error) {
	if other := s.guests[vmid]; other != nil {
		kind := "VM"
		if other.container {
			kind = "CT"
		}
		return nil, fmt.Errorf("unable to create VM %d - %s %[1]d already exists on node '%[3]s'", vmid, kind, other.host.Name)
	}
	s.guests[vmid] = &guest{vmid: vmid, host: h, config: map[string]string{"lock": "create"}, pending: map[string]string{}, held: map[string]bool{}}
	return s.guests[vmid], nil
}

func (s *Simulator) sortedGuests() []*guest {
	return slices.SortedFunc(maps.Values(s.guests), func(a, b *guest) int { return cmp.Compare(a.vmid, b.vmid) })
}

func (g *guest) kind() string {
	if g.container {
		return "lxc"
	}
	return "qemu"
}

func (g *guest) memory() int64 {
	return int64(atoi(strings.TrimPrefix(g.config["memory"], "current="), 512)) * mebibyte
}

func (g *guest) digest() string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, g.config, g.pending))) //nolint:gosec // As above.
}

func (g *guest) checkLock() error {
	if lock := g.config["lock"]; lock != "" {
		return fmt.Errorf("VM is locked (%s)", lock)
	}
	return nil
}

func (g *guest) checkDigest(c *call) error {
	if cmp.Or(c.params["digest"], g.digest()) != g.digest() {
		return &refusal{status: 500, message: "checksum mismatch (file change by other user?)"}
	}
	return nil
}

func (g *guest) checkProtection(action string) error {
	if g.config["protection"] == "1" {
		return fmt.Errorf("%s - protection mode enabled", action)
	}
	return nil
}

// vm answers alike for a VM that is gone and for one on another host.
func (s *Simulator) vm(c *call) (*guest, error) {
	g := s.guests[c.vmid]
	if g == nil || g.host != c.host || g.container {
		return nil, &refusal{status: 500, message: fmt.Sprintf("Configuration file 'nodes/%s/qemu-server/%d.conf' does not exist", c.host.Name, c.vmid)}
	}
	return g, nil
}

// lockVM runs f under the VM's file lock.
func (s *Simulator) lockVM(c *call, f func(*guest) error) error {
	if !s.await(cmp.Or(s.timing.LockWait, 10*time.Second), func() bool { g := s.guests[c.vmid]; return g == nil || !g.busy }) {
		return fmt.Errorf("can't lock file '/var/lock/qemu-server/lock-%d.conf' - got timeout", c.vmid)
	}
	g, err := s.vm(c)
	if err != nil {
		return err
	}
	return s.hold(g, f)
}

func (s *Simulator) hold(g *guest, f func(*guest) error) error {
	g.busy = true
	defer s.changed.Broadcast()
	defer func() { g.busy = false }()
	return f(g)
}

// typed gives a value the JSON type that Proxmox does. Memory stays a string.
func typed(key, value string) any {
	_, isInteger := integers[key]
	if n, err := strconv.Atoi(value); err == nil && (isInteger || slices.Contains(booleans, key)) {
		return n
	}
	if key == "cipassword" {
		return "**********"
	}
	return value
}

func (s *Simulator) getConfig(c *call) (any, error) {
	g, err := s.vm(c)
	if err != nil {
		return nil, err
	}
	config := maps.Clone(g.config)
	if !c.isSet("current") {
		maps.Copy(config, g.pending)
	}
	reply := object{"digest": g.digest()}
	for key, value := range config {
		if value != "" {
			reply[key] = typed(key, value)
		}
	}
	return reply, nil
}

func (s *Simulator) getPending(c *call) (any, error) {
	g, err := s.vm(c)
	if err != nil {
		return nil, err
	}
	rows := map[string]object{"digest": {"key": "digest", "value": g.digest()}}
	for key, value := range g.config {
		rows[key] = object{"key": key, "value": typed(key, value)}
	}
	for key, value := range g.pending {
		if rows[key] == nil {
			rows[key] = object{"key": key}
		}
		if value == "" {
			rows[key]["delete"] = 1
		} else {
			rows[key]["pending"] = typed(key, value)
		}
	}
	return slices.Collect(maps.Values(rows)), nil
}

func (s *Simulator) createVM(c *call) (any, error) {
	pool := c.params["pool"]
	if pool != "" && !slices.Contains(s.config.Pools, pool) {
		return nil, &refusal{status: 403, message: fmt.Sprintf("Permission check failed (pool '%s' does not exist)", pool)}
	}
	if c.needOnVM("VM.Allocate") != nil {
		return nil, errForbidden
	}
	options, err := c.needOptions(true)
	if err == nil && c.isSet("start") {
		err = c.needOnVM("VM.PowerMgmt")
	}
	if err != nil {
		return nil, err
	}
	g, err := s.claim(c.host, c.vmid)
	if err != nil {
		return nil, err
	}
	g.busy = true
	return s.fork(c, "qmcreate", strconv.Itoa(c.vmid), func(t *task) error {
		return s.hold(g, func(g *guest) error {
			err := s.takeTime(t)
			if tags, given := options["tags"]; err == nil && given && s.config.Version >= 9 {
				// 9.2 passes a Perl reference as the old tags, and checks it as one that is removed.
				err = s.needTags(c, "HASH(0x55d0c0de0000)", tags)
			}
			if err == nil {
				err = s.build(g, options)
			}
			if err != nil {
				delete(s.guests, g.vmid)
				return fmt.Errorf("unable to create VM %d - %w", g.vmid, err)
			}
			if g.pool = pool; c.isSet("start") {
				if err := s.boot(g); err != nil {
					t.print("%v", err)
				}
			}
			return nil
		})
	})
}

// build writes a new guest's config all at once, or frees the disks that it made.
func (s *Simulator) build(g *guest, options map[string]string) error {
	config := map[string]string{}
	if !g.container {
		config["smbios1"], config["vmgenid"] = "uuid="+uuid.NewString(), uuid.NewString()
	}
	var made []volume
	for _, key := range sortedKeys(options) {
		stored, allocated, err := s.rewrite(g, key, options[key])
		if err != nil {
			for _, v := range made {
				_ = s.free(v) // The first error is the one to report.
			}
			return err
		}
		if made = append(made, allocated...); key == "tags" && s.config.Version == 8 {
			stored = options[key] // Only 9 tidies the tags of a new VM.
		}
		if stored != "" {
			config[key] = stored
		}
	}
	if order := defaultBootOrder(config); config["boot"] == "" && len(order) > 0 {
		config["boot"] = "order=" + strings.Join(order, ";")
	}
	g.config = config
	return nil
}

// defaultBootOrder is the first disk, the first CD-ROM and the first card.
func defaultBootOrder(config map[string]string) []string {
	var disk, cdrom, nic string
	for _, bus := range []string{"ide", "scsi", "virtio", "sata", "net"} {
		for n := range 32 {
			switch key := bus + strconv.Itoa(n); {
			case config[key] == "":
			case bus == "net":
				nic = cmp.Or(nic, key)
			case parseDevice(config[key]).isCDROM():
				cdrom = cmp.Or(cdrom, key)
			default:
				disk = cmp.Or(disk, key)
			}
		}
	}
	return strings.Fields(disk + " " + cdrom + " " + nic)
}

func (s *Simulator) destroyVM(c *call) (any, error) {
	check := func(g *guest) error {
		if g.ha != nil && !c.isSet("purge") {
			return fmt.Errorf("unable to remove VM %d - used in HA resources and purge parameter not set", g.vmid)
		}
		if g.run != nil {
			return fmt.Errorf("VM %d is running - destroy failed", g.vmid)
		}
		return g.checkProtection(fmt.Sprintf("can't remove VM %d", g.vmid))
	}
	g, err := s.vm(c)
	if err != nil {
		return nil, err
	}
	if err := check(g); err != nil {
		return nil, err
	}
	return s.forkOnVM(c, "qmdestroy", func(t *task, g *guest) error {
		if err := cmp.Or(check(g), g.checkLock()); err != nil {
			return err
		}
		if c.isSet("purge") {
			s.datacenter.purge(g.vmid)
		}
		for _, problem := range s.destroy(g, c.isSet("destroy-unreferenced-disks")) {
			t.warnings++
			t.print("WARN: %v", problem)
		}
		return nil
	})
}

// destroy removes a guest even if some of its disks cannot be freed.
func (s *Simulator) destroy(g *guest, unreferenced bool) (problems []error) {
	doomed := map[string]volume{}
	for _, config := range []map[string]string{g.config, g.pending} {
		for key, value := range config {
			if v, ok := s.diskIn(g, key, value); ok {
				doomed[v.id()] = v
			}
		}
	}
	for _, st := range s.storages {
		if place := st.place(g.host.Name); unreferenced && st.isOn(g.host.Name) {
			sizes, _ := s.disks(st, place) // What cannot be listed stays.
			for name := range sizes {
				doomed[st.Name+":"+name] = volume{st, place, name}
			}
		}
	}
	for id, v := range doomed {
		if v.owner() != g.vmid {
			continue
		}
		if err := s.free(v); err != nil {
			problems = append(problems, fmt.Errorf("Could not remove disk '%s', check manually: %w", id, err)) //nolint:staticcheck // Proxmox's words
		}
	}
	if destroyed := s.config.Destroyed; destroyed != nil {
		_ = s.unlocked(func() error { destroyed(g.vmid); return nil })
	}
	s.access.dropACLs(func(place aclPlace) bool { return place.path == vmPath(g.vmid) })
	delete(s.guests, g.vmid)
	return problems
}

// diskIn returns the disk that an option names, if it names one.
func (s *Simulator) diskIn(g *guest, key, value string) (volume, bool) {
	if !isDrive(key) {
		return volume{}, false
	}
	v, err := s.volume(g.host.Name, parseDevice(value).first)
	return v, err == nil && !v.isISO()
}
