package proxmoxtest

import (
	"cmp"
	"maps"
	"slices"
)

// firewall keeps a guest's firewall, and filters no packet.
type firewall struct {
	options map[string]string
	// lists is by path: "rules", "aliases", "ipset" and "ipset/NAME".
	lists map[string][]map[string]string
}

func (s *Simulator) onFirewall(handle func(*firewall, *call) any) func(*call) (any, error) {
	return func(c *call) (any, error) {
		g, err := s.vm(c)
		if err != nil {
			return nil, err
		}
		if g.firewall.options == nil {
			g.firewall = firewall{map[string]string{}, map[string][]map[string]string{}}
		}
		return handle(&g.firewall, c), nil
	}
}

// rowOf gives stored settings their JSON types.
func rowOf(settings map[string]string) object {
	row := object{}
	for key, value := range settings {
		row[key] = typed(key, value)
	}
	return row
}

func (f *firewall) getOptions(*call) any { return with(rowOf(f.options), "digest", "0") }

func (f *firewall) putOptions(c *call) any {
	maps.Copy(f.options, c.params)
	return nil
}

func (f *firewall) list(c *call) any {
	rows := []object{}
	for i, entry := range f.lists[c.http.PathValue("list")] {
		if rows = append(rows, with(rowOf(entry), "digest", "0")); c.http.PathValue("list") == "rules" {
			rows[i]["pos"] = i
		}
	}
	return rows
}

// addRule puts the rule first, and leaves it off unless told.
func (f *firewall) addRule(c *call) any {
	c.params["enable"] = cmp.Or(c.params["enable"], "0")
	f.lists["rules"] = slices.Insert(f.lists["rules"], 0, c.params)
	return nil
}

func (f *firewall) add(c *call) any {
	f.lists[c.http.PathValue("list")] = append(f.lists[c.http.PathValue("list")], c.params)
	return nil
}
