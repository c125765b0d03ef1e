package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// idleMemory is what a host uses with no guest running.
const idleMemory = gibibyte

func (s *Simulator) getVersion(*call) (any, error) {
	version := map[int]string{8: "8.4.21", 9: "9.2.11"}[s.config.Version]
	return object{"version": version, "release": version[:3], "repoid": "00000000"}, nil
}

// Refresh brings the lagging statistics up to date now.
func (s *Simulator) Refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
}

func (s *Simulator) refresh() {
	s.statsAt = time.Now()
	for _, h := range s.hosts {
		h.reportedUse = s.memoryUsed(h)
	}
	for _, g := range s.guests {
		g.reported = g.statistics("maxcpu")
	}
}

func (s *Simulator) memoryUsed(h *host) int64 {
	used := int64(idleMemory)
	for _, g := range s.guests {
		if g.host == h && g.run != nil {
			used += g.memory()
		}
	}
	return min(used, h.Memory)
}

// statistics are the part of a guest's row that can lag. The lists differ in
// what they call its CPUs.
func (g *guest) statistics(cpuKey string) object {
	row := object{
		"name": cmp.Or(g.config["name"], g.config["hostname"], "VM "+strconv.Itoa(g.vmid)), "status": "stopped",
		"maxmem": g.memory(), "mem": 0, cpuKey: atoi(g.config["cores"], 1) * atoi(g.config["sockets"], 1),
	}
	setIf(row, "template", atoi(g.config["template"], 0))
	if g.run != nil {
		row["status"], row["mem"] = "running", g.memory()
	}
	return row
}

// identify adds the part of a guest's row that never lags.
func (g *guest) identify(row object) object {
	row["vmid"] = g.vmid
	setIf(row, "tags", g.config["tags"])
	setIf(row, "lock", g.config["lock"])
	return row
}

func (s *Simulator) getClusterStatus(c *call) (any, error) {
	rows := []object{}
	if !s.config.Standalone {
		rows = append(rows, object{
			"type": "cluster", "id": "cluster", "name": s.config.Name,
			"nodes": len(s.hosts), "version": len(s.hosts), "quorate": flag(s.quorate()),
		})
	}
	local, _ := c.http.Context().Value(servingHost{}).(*host)
	for i, h := range s.hosts {
		rows = append(rows, object{
			"type": "node", "id": "node/" + h.Name, "name": h.Name, "ip": h.Address, "nodeid": i + 1,
			"online": flag(!h.offline), "local": flag(h == cmp.Or(local, s.hosts[0])), "level": "",
		})
	}
	return rows, nil
}

func (s *Simulator) listHosts(c *call) (any, error) { return s.hostRows(c), nil }

func (s *Simulator) hostRows(c *call) []object {
	rows := []object{}
	for _, h := range s.hosts {
		row := object{"type": "node", "id": "node/" + h.Name, "node": h.Name, "status": "online"}
		if c.may("/nodes/"+h.Name, "Sys.Audit") {
			row["maxcpu"], row["maxmem"], row["mem"] = h.CPUs, h.Memory, h.reportedUse
			if s.timing.Lag == 0 {
				row["mem"] = s.memoryUsed(h)
			}
		}
		if h.offline {
			row["status"] = "offline"
			delete(row, "mem")
		}
		rows = append(rows, row)
	}
	return rows
}

func (s *Simulator) getHostStatus(c *call) (any, error) {
	used := s.memoryUsed(c.host)
	return object{
		"cpuinfo": object{"cpus": c.host.CPUs, "cores": c.host.CPUs, "sockets": 1},
		"memory":  object{"total": c.host.Memory, "used": used, "free": c.host.Memory - used},
	}, nil
}

func (s *Simulator) listResources(c *call) (any, error) {
	rows := []object{}
	wants := func(kind string) bool { return cmp.Or(c.params["type"], kind) == kind }
	if wants("vm") {
		rows = append(rows, s.guestRows(c)...)
	}
	if wants("node") {
		rows = append(rows, s.hostRows(c)...)
	}
	if wants("storage") {
		rows = append(rows, s.storageRows(c)...)
	}
	return rows, nil
}

func (s *Simulator) guestRows(c *call) []object {
	var rows []object
	for _, g := range s.sortedGuests() {
		if !c.may(vmPath(g.vmid), "VM.Audit") {
			continue
		}
		row := object{"status": "unknown"}
		switch {
		case g.host.offline:
		case s.timing.Lag == 0:
			row = g.statistics("maxcpu")
		default:
			maps.Copy(row, g.reported)
		}
		row["type"], row["id"], row["node"] = g.kind(), fmt.Sprintf("%s/%d", g.kind(), g.vmid), g.host.Name
		if g.pool != "" && c.may("/pool/"+g.pool, "Pool.Audit") {
			row["pool"] = g.pool
		}
		rows = append(rows, g.identify(row))
	}
	return rows
}

// storageRows have no sizes, which would cost a call to each backend.
func (s *Simulator) storageRows(c *call) []object {
	var rows []object
	for _, h := range s.hosts {
		for _, st := range s.storages {
			if !st.isOn(h.Name) || !c.may("/storage/"+st.Name, "Datastore.Audit") {
				continue
			}
			row := object{
				"type": "storage", "id": "storage/" + h.Name + "/" + st.Name, "node": h.Name, "storage": st.Name,
				"plugintype": st.Type, "content": strings.Join(st.Content, ","), "shared": flag(st.Shared), "status": "available",
			}
			if h.offline {
				row["status"] = "unknown"
			}
			rows = append(rows, row)
		}
	}
	return rows
}

func (s *Simulator) listGuests(containers bool) func(*call) (any, error) {
	return func(c *call) (any, error) {
		rows := []object{}
		for _, g := range s.guests {
			if g.host == c.host && g.container == containers && c.may(vmPath(g.vmid), "VM.Audit") {
				rows = append(rows, g.identify(g.statistics("cpus")))
			}
		}
		return rows, nil
	}
}

func (s *Simulator) getNextID(c *call) (any, error) {
	if c.vmid != 0 && s.guests[c.vmid] != nil {
		return nil, badParam("vmid", "VM %d already exists", c.vmid)
	}
	vmid := cmp.Or(c.vmid, 100)
	for s.guests[vmid] != nil {
		vmid++
	}
	return strconv.Itoa(vmid), nil
}

func (s *Simulator) listBridges(c *call) (any, error) {
	rows := []object{}
	if !slices.Contains([]string{"", "bridge", "any_bridge", "any_local_bridge"}, c.params["type"]) {
		return rows, nil
	}
	for _, name := range c.host.Bridges {
		// A right on one of its VLANs shows the bridge too.
		paths := []string{bridgePath(name)}
		for place := range s.access.acls {
			if strings.HasPrefix(place.path, paths[0]+"/") {
				paths = append(paths, place.path)
			}
		}
		if slices.ContainsFunc(paths, func(at string) bool { return c.may(at, "SDN.Audit", "SDN.Use") }) {
			rows = append(rows, c.host.bridgeRow(name))
		}
	}
	return rows, nil
}

// bridgeRow gives the first bridge the host's address, as Proxmox's installer does.
func (h *host) bridgeRow(name string) object {
	row := object{"iface": name, "type": "bridge", "active": 1, "autostart": 1, "bridge_vlan_aware": 1}
	if address, err := netip.ParseAddr(h.Address); err == nil && address.Is4() && name == h.Bridges[0] {
		network := netip.PrefixFrom(address, 24)
		row["cidr"] = network.String()
		if gateway := network.Masked().Addr().Next(); gateway != address {
			row["gateway"] = gateway.String()
		}
	}
	return row
}

func bridgePath(name string) string { return "/sdn/zones/localnetwork/" + name }
