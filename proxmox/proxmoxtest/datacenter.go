package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// datacenter is what is set for the whole cluster, beside storages and access.
type datacenter struct {
	// options has "registered-tags" and "user-tag-access", as they were given.
	options map[string]string
	// backupJobs is by ID, and mappings by KIND/ID.
	backupJobs map[string]map[string]string
	mappings   map[string][]string
}

func (s *Simulator) putOptions(c *call) (any, error) {
	maps.Copy(s.datacenter.options, c.params)
	for _, key := range append(splitList(c.params["delete"]), "delete") {
		delete(s.datacenter.options, key)
	}
	return nil, nil
}

func (s *Simulator) getOptions(c *call) (any, error) {
	reply, access := object{"allowed-tags": s.allowedTags(c)}, parseDevice(s.datacenter.options["user-tag-access"]).rest
	if tags := splitList(s.datacenter.options["registered-tags"]); len(tags) > 0 && c.may("/", "Sys.Audit") {
		reply["registered-tags"] = tags
	}
	if len(access) > 0 && c.may("/", "Sys.Audit") {
		reply["user-tag-access"] = object{"user-allow": cmp.Or(access["user-allow"], "free"), "user-allow-list": splitList(access["user-allow-list"])}
	}
	return reply, nil
}

func (s *Simulator) tagAccess() (mode string, listed, registered []string) {
	access := parseDevice(s.datacenter.options["user-tag-access"]).rest
	return cmp.Or(access["user-allow"], "free"), splitList(access["user-allow-list"]), splitList(s.datacenter.options["registered-tags"])
}

func (s *Simulator) allowedTags(c *call) []string {
	mode, listed, registered := s.tagAccess()
	allowed, privileged := []string{}, c.may("/", "Sys.Modify")
	if mode != "none" || privileged {
		allowed = append(allowed, listed...)
	}
	for _, g := range s.guests {
		if (mode == "free" || mode == "existing" || privileged) && c.may(vmPath(g.vmid), "VM.Audit") {
			allowed = append(allowed, splitList(g.config["tags"])...)
		}
	}
	if allowed = slices.DeleteFunc(allowed, func(tag string) bool { return slices.Contains(registered, tag) }); privileged {
		allowed = append(allowed, registered...)
	}
	slices.Sort(allowed)
	return slices.Compact(allowed)
}

// needTags checks each tag that is added or taken away.
func (s *Simulator) needTags(c *call, from, to string) error {
	mode, _, registered := s.tagAccess()
	before, after, allowed := splitList(from), splitList(to), s.allowedTags(c)
	for _, tag := range slices.Concat(before, after) {
		free := mode == "free" && !slices.Contains(registered, tag) || c.may("/", "Sys.Modify")
		if slices.Contains(before, tag) != slices.Contains(after, tag) && !free && !slices.Contains(allowed, tag) {
			return &refusal{status: 403, message: fmt.Sprintf("403 Permission check failed (/, Sys.Modify for modifying tag '%s')", tag)}
		}
	}
	return nil
}

func (s *Simulator) listBackupJobs(*call) (any, error) {
	rows := []map[string]string{}
	for _, id := range sortedKeys(s.datacenter.backupJobs) {
		rows = append(rows, maps.Clone(s.datacenter.backupJobs[id]))
	}
	return rows, nil
}

func (s *Simulator) putBackupJob(c *call) (any, error) {
	switch job := s.datacenter.backupJobs[c.http.PathValue("id")]; {
	case c.params["id"] != "":
		s.datacenter.backupJobs[c.params["id"]] = c.params
	case job == nil:
		return nil, badParam("id", "No such job '%s'", c.http.PathValue("id"))
	default:
		maps.Copy(job, c.params)
	}
	return nil, nil
}

func (s *Simulator) deleteBackupJob(c *call) (any, error) {
	delete(s.datacenter.backupJobs, c.http.PathValue("id"))
	return nil, nil
}

// purge takes a guest out of the backup jobs, and deletes a job that included no other.
func (d datacenter) purge(vmid int) {
	for id, job := range d.backupJobs {
		for _, key := range []string{"vmid", "exclude"} {
			if job[key] == "" {
				continue
			}
			job[key] = strings.Join(slices.DeleteFunc(splitList(job[key]), func(s string) bool { return s == strconv.Itoa(vmid) }), ",")
			if job[key] == "" && key == "vmid" {
				delete(d.backupJobs, id)
			}
		}
	}
}

func mappingKind(key string) string { return strings.TrimPrefix(family(key), "host") }

func (s *Simulator) listMappings(c *call) (any, error) {
	rows := []object{}
	for key, devices := range s.datacenter.mappings {
		if id, is := strings.CutPrefix(key, c.http.PathValue("kind")+"/"); is && c.may("/mapping/"+key, "Mapping.Use", "Mapping.Audit", "Mapping.Modify") {
			rows = append(rows, object{"id": id, "map": devices})
		}
	}
	return rows, nil
}

func (s *Simulator) createMapping(c *call) (any, error) {
	s.datacenter.mappings[c.http.PathValue("kind")+"/"+c.params["id"]] = strings.Split(c.params["map"], "\x00")
	return nil, nil
}

func (s *Simulator) deleteMapping(c *call) (any, error) {
	delete(s.datacenter.mappings, c.http.PathValue("kind")+"/"+c.http.PathValue("id"))
	return nil, nil
}

// checkMapping is made only as a VM starts.
func (s *Simulator) checkMapping(g *guest, key string, d device) error {
	name := d.rest["mapping"]
	onHost := func(device string) bool { return parseDevice(device).rest["node"] == g.host.Name }
	if name != "" && !slices.ContainsFunc(s.datacenter.mappings[mappingKind(key)+"/"+name], onHost) {
		return fmt.Errorf("%s device mapping not found for '%s'", strings.ToUpper(mappingKind(key)), name)
	}
	if name != "" && family(key) == "hostpci" && d.rest["mdev"] == "" && s.freeDevices(g, name) < 0 {
		return fmt.Errorf("could not find a free device for '%s'", key)
	}
	if d.rest["pcie"] == "1" && !strings.Contains(g.config["machine"], "q35") {
		return errors.New("q35 machine model is not enabled")
	}
	return nil
}

// freeDevices returns how many devices of a PCI mapping a VM's host has left once that VM runs too.
func (s *Simulator) freeDevices(starting *guest, name string) (free int) {
	for _, device := range s.datacenter.mappings["pci/"+name] {
		free += flag(parseDevice(device).rest["node"] == starting.host.Name)
	}
	for _, g := range s.guests {
		if g != starting && (g.run == nil || g.host != starting.host) {
			continue
		}
		for key, value := range g.config {
			free -= flag(family(key) == "hostpci" && parseDevice(value).rest["mapping"] == name)
		}
	}
	return free
}

func (s *Simulator) createPool(c *call) (any, error) {
	s.config.Pools = append(slices.Clip(s.config.Pools), c.params["poolid"])
	return nil, nil
}

func (s *Simulator) addToPool(c *call) (any, error) {
	pool := c.params["poolid"]
	if err := c.need("/pool/"+pool, "Pool.Allocate"); err != nil {
		return nil, err
	}
	for _, vmid := range splitList(c.params["vms"]) {
		switch g := s.guests[atoi(vmid, 0)]; {
		case g == nil || !slices.Contains(s.config.Pools, pool):
			return nil, fmt.Errorf("update pools failed: VM %s cannot join pool '%s'", vmid, pool)
		case !c.may(vmPath(g.vmid), "Permissions.Modify", "VM.Allocate"):
			return nil, c.need(vmPath(g.vmid), "Permissions.Modify", "VM.Allocate")
		case g.pool == pool:
			return nil, fmt.Errorf("update pools failed: VM %s is already a pool member", vmid)
		case g.pool != "" && !c.isSet("allow-move"):
			return nil, fmt.Errorf("update pools failed: VM %s belongs already to pool '%s' and 'allow-move' is not set", vmid, g.pool)
		case g.pool != "" && !c.may("/pool/"+g.pool, "Pool.Allocate"):
			return nil, c.need("/pool/"+g.pool, "Pool.Allocate")
		default:
			g.pool = pool
		}
	}
	return nil, nil
}

func (s *Simulator) listPools(c *call) (any, error) {
	rows := []object{}
	for _, pool := range slices.Sorted(slices.Values(s.config.Pools)) {
		if c.may("/pool/"+pool, "Pool.Audit") {
			rows = append(rows, object{"poolid": pool})
		}
	}
	return rows, nil
}

func (s *Simulator) deletePool(c *call) (any, error) {
	s.config.Pools = slices.DeleteFunc(slices.Clone(s.config.Pools), func(pool string) bool { return pool == c.params["poolid"] })
	return nil, nil
}
