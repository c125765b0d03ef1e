package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
)

// migrateVM moves a VM and its own local disks, whose contents it does not copy.
// A guest that runs goes on running.
func (s *Simulator) migrateVM(c *call) (any, error) {
	g, err := s.vm(c)
	target := s.host(c.params["target"])
	switch {
	case err != nil:
		return nil, err
	case target == c.host:
		return nil, badParam("target", "target is local node.")
	case target == nil:
		return nil, fmt.Errorf("no such cluster node '%s'", c.params["target"])
	case g.run != nil && !c.isSet("online"):
		return nil, errors.New("can't migrate running VM without --online")
	}
	return s.forkOnVM(c, "qmigrate", func(t *task, g *guest) error {
		disks, err := s.localDisks(g, target)
		if len(disks) > 0 && g.run != nil && !c.isSet("with-local-disks") {
			err = cmp.Or(err, errors.New("can't live migrate attached local disks without with-local-disks option"))
		}
		if err = cmp.Or(g.checkLock(), err); err != nil {
			t.print("ERROR: %v", err)
			return errors.New("migration aborted")
		}
		for _, slot := range sortedKeys(disks) {
			from := disks[slot]
			to := volume{from.storage, target.Name, from.name}
			if err := s.allocate(to, parseSize(parseDevice(g.config[slot]).rest["size"])); err != nil {
				return err
			}
			s.unplug(g.run, slot)
			if err := cmp.Or(s.plug(g, slot, to), s.free(from)); err != nil {
				return err
			}
		}
		g.host = target
		return nil
	})
}

// localDisks returns by slot the disks that must move with a guest, or why one cannot.
func (s *Simulator) localDisks(g *guest, target *host) (map[string]volume, error) {
	if target.offline {
		return nil, errors.New("can't connect to destination address using public key")
	}
	disks := map[string]volume{}
	for slot, value := range g.config {
		switch v, err := s.volume(g.host.Name, parseDevice(value).first); {
		case !isDrive(slot) || err != nil:
		case !v.storage.isOn(target.Name):
			return nil, fmt.Errorf("storage '%s' is not available on node '%s'", v.storage.Name, target.Name)
		case v.storage.Shared:
		case v.isISO():
			return nil, fmt.Errorf("can't migrate local disk '%s': local cdrom image", v.id())
		case v.owner() != g.vmid:
			return nil, fmt.Errorf("can't migrate local disk '%s': owned by other VM (owner = VM %d)", v.id(), v.owner())
		default:
			disks[slot] = v
		}
	}
	return disks, nil
}
