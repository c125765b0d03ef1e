package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func (s *Simulator) unlinkDisk(c *call) (any, error) {
	c.params["delete"] = c.params["idlist"]
	return s.putConfig(c)
}

// putConfig answers a PUT when it is done, and a POST with a task.
func (s *Simulator) putConfig(c *call) (any, error) {
	options, err := c.needOptions(false)
	if err != nil {
		return nil, err
	}
	deletes, reverts := splitList(c.params["delete"]), splitList(c.params["revert"])
	if len(options)+len(deletes)+len(reverts) == 0 {
		return nil, errors.New("no options specified")
	}
	g, err := s.vm(c)
	if err != nil {
		return nil, err
	}
	for _, key := range deletes {
		if _, known := optionPrivilege(key); !known {
			return nil, badParam("delete", "unknown option '%s'", key)
		}
		if _, set := options[key]; set {
			return nil, badParam("delete", "you can't use '-%s' and -delete %[1]s' at the same time", key)
		}
		if err := c.needOption(key, g.config[key]); err != nil {
			return nil, err
		}
		options[key] = ""
	}
	if err := cmp.Or(g.checkDigest(c), g.checkLock()); err != nil {
		return nil, err
	}

	update := func(g *guest) error {
		if err := cmp.Or(g.checkDigest(c), g.checkLock()); err != nil {
			return err
		}
		if tags, changed := options["tags"]; changed {
			if err := s.needTags(c, g.config["tags"], tags); err != nil {
				return err
			}
		}
		for _, key := range reverts {
			delete(g.pending, key)
		}
		return s.update(g, options, c.isSet("force"))
	}
	if c.http.Method == http.MethodPut {
		return nil, s.lockVM(c, update)
	}
	return s.fork(c, "qmconfig", strconv.Itoa(c.vmid), func(t *task) error {
		t.print("update VM %d: %s", c.vmid, c.arguments())
		err := s.workOnVM(c, t, update)
		if r, ok := errors.AsType[*refusal](err); ok && r.params != nil {
			for _, key := range sortedKeys(r.params) {
				t.print("%s: %s", key, r.params[key])
			}
			return fmt.Errorf("%d %w", r.status, err)
		}
		return err
	})
}

// arguments are a request's parameters as a task's log shows them.
func (c *call) arguments() string {
	var words []string
	for _, name := range sortedKeys(c.params) {
		if name != "digest" && name != "cipassword" {
			words = append(words, "-"+name, c.params[name])
		}
	}
	return strings.Join(words, " ")
}

// update queues the changes, an empty value for a deletion, and then applies
// those that can be. With force a detached disk is erased.
func (s *Simulator) update(g *guest, changes map[string]string, force bool) error {
	for _, key := range sortedKeys(changes) {
		if err := s.queue(g, key, changes); err != nil {
			return err
		}
	}
	for key, value := range g.pending {
		if value == g.config[key] {
			delete(g.pending, key)
		}
	}
	problems := map[string]string{}
	for _, key := range sortedKeys(g.pending) {
		if _, asked := changes[key]; g.run != nil && (!asked || !g.canHotplug(key)) {
			continue
		}
		if err := s.apply(g, key, force); err != nil {
			problems[key] = "hotplug problem - " + err.Error()
		}
	}
	if len(problems) > 0 {
		return &refusal{http.StatusBadRequest, "Parameter verification failed.", problems}
	}
	return nil
}

func (s *Simulator) queue(g *guest, key string, changes map[string]string) error {
	value := changes[key]
	if value == "" && isDrive(key) {
		if err := g.checkProtection(fmt.Sprintf("can't remove drive '%s'", key)); err != nil {
			return err
		}
	}
	if key == "boot" {
		for _, name := range bootOrder(value) {
			if cmp.Or(g.config[name], g.pending[name], changes[name]) == "" {
				return fmt.Errorf("invalid bootorder: device '%s' does not exist'", name)
			}
		}
	}
	if value != "" {
		var err error
		if value, _, err = s.rewrite(g, key, value); err != nil {
			return err
		}
	}
	g.pending[key] = value

	// The boot order loses a device that goes, and gains a CD-ROM that is set.
	order := bootOrder(g.config["boot"])
	switch i := slices.Index(order, key); {
	case value == "" && i >= 0 && changes["boot"] == "":
		g.pending["boot"] = "order=" + strings.Join(slices.Delete(order, i, i+1), ";")
	case i < 0 && len(order) > 0 && isDrive(key) && parseDevice(value).isCDROM():
		g.pending["boot"] = "order=" + strings.Join(append(order, key), ";")
	}
	return nil
}

func bootOrder(value string) []string { return splitList(parseDevice(value).rest["order"]) }

var (
	// immediate options have no effect on a running VM, or one that is simple to have.
	immediate = strings.Fields(`cpulimit cpuunits description hookscript lock migrate_downtime migrate_speed name
		onboot protection shares startup tablet tags vmstatestorage`)
	coldDiskProperties = strings.Fields("aio cache discard iothread product queues ro ssd vendor")
)

func (g *guest) canHotplug(key string) bool {
	features := cmp.Or(g.config["hotplug"], "1")
	if features == "1" {
		features = "network,disk,usb"
	}
	old, next := parseDevice(g.config[key]), parseDevice(g.pending[key])
	switch kind := family(key); {
	case slices.Contains(immediate, key), kind == "unused":
		return true
	case isNIC(key):
		return strings.Contains(features, "network")
	case key == "memory":
		return strings.Contains(features, "memory")
	case !isDrive(key):
		return false
	case old.isCDROM() && next.isCDROM():
		return true
	case old.first == next.first:
		return !slices.ContainsFunc(coldDiskProperties, func(p string) bool { return old.rest[p] != next.rest[p] })
	default:
		return (kind == "scsi" || kind == "virtio") && strings.Contains(features, "disk")
	}
}

// apply puts one pending change in force, or leaves it pending and fails.
func (s *Simulator) apply(g *guest, key string, force bool) error {
	value := g.pending[key]
	old, hadDisk := s.diskIn(g, key, g.config[key])
	next, hasDisk := s.diskIn(g, key, value)
	if hadDisk && old != next {
		if g.run != nil && g.held[key] {
			return fmt.Errorf("error on hot-unplugging device 'virtio%s' - still busy in guest?", key)
		}
		if err := s.release(g, key, old, force); err != nil {
			return err
		}
	}
	if hasDisk && old != next && family(key) != "unused" {
		if err := s.plug(g, key, next); err != nil {
			return err
		}
		for slot, other := range g.config {
			if family(slot) == "unused" && other == next.id() {
				delete(g.config, slot)
			}
		}
	}
	delete(g.pending, key)
	if g.config[key] = value; value == "" {
		delete(g.config, key)
	}
	return nil
}

// release lets go of a disk. One that the VM owns becomes unused, and from there
// is erased. Others' disks are only detached.
func (s *Simulator) release(g *guest, slot string, v volume, force bool) error {
	s.unplug(g.run, slot)
	if v.owner() != g.vmid {
		return nil
	}
	if force || family(slot) == "unused" {
		return s.free(v)
	}
	for n := 0; ; n++ {
		if key := "unused" + strconv.Itoa(n); g.config[key] == "" {
			g.config[key] = v.id()
			return nil
		}
	}
}

func (s *Simulator) applyPending(g *guest) error {
	var problems []error
	for _, key := range sortedKeys(g.pending) {
		problems = append(problems, s.apply(g, key, false))
	}
	return errors.Join(problems...)
}

var newSize = regexp.MustCompile(`^\+?\d+(\.\d+)?[KMGT]?$`)

func (s *Simulator) resizeDisk(c *call) (any, error) {
	slot := c.params["disk"]
	if !newSize.MatchString(c.params["size"]) {
		return nil, badParam("size", "value does not match the regex pattern")
	}
	return s.forkOnVM(c, "resize", func(_ *task, g *guest) error {
		if err := cmp.Or(g.checkDigest(c), g.checkLock()); err != nil {
			return err
		}
		v, ok := s.diskIn(g, slot, g.config[slot])
		if !ok {
			return fmt.Errorf("disk '%s' does not exist", slot)
		}
		size, err := s.sizeOf(v)
		if err = cmp.Or(c.need("/storage/"+v.storage.Name, "Datastore.AllocateSpace"), err); err != nil {
			return err
		}
		amount, relative := strings.CutPrefix(c.params["size"], "+")
		want := parseSize(amount) + size*int64(flag(relative))
		if want < size {
			return errors.New("shrinking disks is not supported")
		}
		if want == size {
			return nil
		}
		if err := s.unlocked(func() error { return v.storage.Backend.Resize(v.place, v.name, want) }); err != nil {
			return err
		}
		d := parseDevice(g.config[slot])
		d.rest["size"] = formatSize(want)
		g.config[slot] = d.String()
		return nil
	})
}
