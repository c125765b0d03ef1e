package proxmoxtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// The methods in this file act as root does at a host's shell: at once, with no
// task, no privileges and no lag.

// Guest is a VM or a container.
type Guest struct {
	Host      string
	VMID      int
	Container bool
	Running   bool
	Pool      string
	// Config is by Proxmox's keys. As in its API, "local-lvm:8" makes a disk.
	Config map[string]string
	// Pending has an empty value for a deletion. [Simulator.AddGuest] ignores it.
	Pending map[string]string
}

// AddGuest creates a guest.
func (s *Simulator) AddGuest(add Guest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addGuest(add)
}

func (s *Simulator) addGuest(add Guest) error {
	h := s.host(add.Host)
	if h == nil {
		return fmt.Errorf("there is no host %q", add.Host)
	}
	g, err := s.claim(h, add.VMID)
	if err != nil {
		return err
	}
	g.container, g.pool = add.Container, add.Pool
	return s.edit(add.VMID, func(g *guest) error {
		if err := s.build(g, add.Config); err != nil {
			delete(s.guests, g.vmid)
			return err
		}
		if add.Running {
			return s.boot(g)
		}
		return nil
	})
}

// edit changes a guest once no task holds it.
func (s *Simulator) edit(vmid int, change func(*guest) error) error {
	for s.guests[vmid] != nil && s.guests[vmid].busy {
		s.changed.Wait()
	}
	g := s.guests[vmid]
	if g == nil {
		return fmt.Errorf("there is no guest %d", vmid)
	}
	defer func() { g.reported = g.statistics("maxcpu") }()
	return s.hold(g, change)
}

func (s *Simulator) lockAndEdit(vmid int, change func(*guest) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.edit(vmid, change)
}

// Call sends the API a request with every privilege, as pvesh would, and waits for
// any task that it starts. The query holds its parameters, as in "poolid=a&vms=100".
func (s *Simulator) Call(method, path, query string) error {
	request := httptest.NewRequestWithContext(s.ctx, method, apiPrefix+path+"?"+strings.ReplaceAll(query, ";", "%3B"), nil)
	request.Header.Set("Authorization", "PVEAPIToken="+s.RootToken())
	reply := httptest.NewRecorder()
	if s.ServeHTTP(reply, request); reply.Code != http.StatusOK {
		return fmt.Errorf("%s %s: %d %s", method, path, reply.Code, reply.Body)
	}
	var started struct{ Data string }
	_ = json.Unmarshal(reply.Body.Bytes(), &started) // Other replies name no task.
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tasksBy[started.Data]; t != nil && (!s.await(time.Hour, func() bool { return t.status != "" }) || t.status != "OK") {
		return errors.New(strings.Join(t.log, "\n"))
	}
	return nil
}

// Clone makes a stopped, full copy of a VM on its host. As in Proxmox the copy
// has the same description and tags, and its own name, UUID, MACs and disks.
func (s *Simulator) Clone(from, to int) error {
	return s.lockAndEdit(from, func(g *guest) error {
		config := maps.Clone(g.config)
		config["name"] = "Copy-of-VM-" + cmp.Or(config["name"], fmt.Sprint(from))
		for key, value := range config {
			d := parseDevice(value)
			switch v, isDisk := s.diskIn(g, key, value); {
			case family(key) == "unused", key == "template", key == "vmgenid":
				delete(config, key)
			case isDisk:
				d.first = fmt.Sprintf("%s:%f", v.storage.Name, float64(parseSize(d.rest["size"]))/gibibyte)
				config[key] = d.String()
			case isNIC(key):
				delete(d.rest, "macaddr")
				config[key] = d.String()
			case key == "smbios1":
				d.rest["uuid"] = uuid.NewString()
				config[key] = strings.TrimPrefix(d.String(), ",")
			}
		}
		return s.addGuest(Guest{Host: g.host.Name, VMID: to, Config: config})
	})
}

// RemoveGuest stops a guest and destroys it with the disks that it owns.
func (s *Simulator) RemoveGuest(vmid int) error {
	return s.lockAndEdit(vmid, func(g *guest) error {
		s.halt(g)
		return errors.Join(s.destroy(g, false)...)
	})
}

// SetPower starts a guest or cuts its power, unless it is so already.
func (s *Simulator) SetPower(vmid int, on bool) error {
	return s.lockAndEdit(vmid, func(g *guest) error {
		if !on {
			s.halt(g)
		} else if g.run == nil {
			return s.boot(g)
		}
		return nil
	})
}

// Configure sets options, "lock" too, and deletes those with an empty value.
// Nothing is left pending, whether or not the guest runs.
func (s *Simulator) Configure(vmid int, options map[string]string) error {
	return s.lockAndEdit(vmid, func(g *guest) error {
		for _, key := range sortedKeys(options) {
			value := options[key]
			if value != "" {
				var err error
				if value, _, err = s.rewrite(g, key, value); err != nil {
					return err
				}
			}
			g.pending[key] = value
			if err := s.apply(g, key, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// HoldDisk has a guest refuse to let go of the disk in a slot, so that detaching
// it fails and stays pending. It panics if there is no such guest.
func (s *Simulator) HoldDisk(vmid int, slot string, held bool) {
	if err := s.lockAndEdit(vmid, func(g *guest) error { g.held[slot] = held; return nil }); err != nil {
		panic("proxmoxtest: " + err.Error())
	}
}

// Guest returns a copy of a guest's state.
func (s *Simulator) Guest(vmid int) (Guest, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g := s.guests[vmid]; g != nil {
		return g.copy(), true
	}
	return Guest{}, false
}

// Guests returns a copy of every guest's state, by VMID.
func (s *Simulator) Guests() []Guest {
	s.mu.Lock()
	defer s.mu.Unlock()
	var guests []Guest
	for _, g := range s.sortedGuests() {
		guests = append(guests, g.copy())
	}
	return guests
}

func (g *guest) copy() Guest {
	return Guest{
		Host: g.host.Name, VMID: g.vmid, Container: g.container, Running: g.run != nil, Pool: g.pool,
		Config: maps.Clone(g.config), Pending: maps.Clone(g.pending),
	}
}

func (s *Simulator) withVolume(host, id string, f func(volume) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := s.volume(host, id)
	if err != nil {
		return err
	}
	return f(v)
}

// AddVolume makes a disk, such as "local-lvm:vm-9999-pvc-1".
func (s *Simulator) AddVolume(host, id string, size int64) error {
	return s.withVolume(host, id, func(v volume) error { return s.allocate(v, size) })
}

// AddISO stores an image, such as "local:iso/talos.iso".
func (s *Simulator) AddISO(host, id string, data []byte) error {
	return s.withVolume(host, id, func(v volume) error {
		if !v.isISO() {
			return fmt.Errorf("%s does not name an ISO image", id)
		}
		v.storage.files[v.key()] = file{data: data}
		return nil
	})
}

// RemoveVolume erases a disk or an image, even if a VM has it.
func (s *Simulator) RemoveVolume(host, id string) error { return s.withVolume(host, id, s.free) }

// Volumes returns the sorted IDs of the disks and images that a host finds on a
// storage. It panics if there is no such storage or its backend fails.
func (s *Simulator) Volumes(host, storageName string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.mustStorage(storageName)
	sizes, err := s.disks(st, st.place(host))
	if err != nil {
		panic("proxmoxtest: " + err.Error())
	}
	var ids []string
	for name := range sizes {
		ids = append(ids, st.Name+":"+name)
	}
	for key := range st.files {
		if key[0] == st.place(host) {
			ids = append(ids, st.Name+":"+key[1])
		}
	}
	slices.Sort(ids)
	return ids
}

// SetSpace fixes how full a host says that a storage is. It panics if there is no
// such storage.
func (s *Simulator) SetSpace(host, storageName string, space Space) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.mustStorage(storageName)
	st.space[st.place(host)] = space
}

func (s *Simulator) mustStorage(name string) *storage {
	st := s.storage(name)
	if st == nil {
		panic("proxmoxtest: no storage " + name)
	}
	return st
}
