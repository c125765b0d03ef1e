package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/testenv"
)

type publishedOption struct {
	Type, Alias string
	Enum        []string
	Format      json.RawMessage
}

// Each option that Proxmox publishes is either taken or refused with a reason, and takes the same choices.
func TestTheOptionsAreThoseOfProxmoxsSchema(t *testing.T) {
	data, err := os.ReadFile(testenv.Data(t, "pve-api-9.json"))
	var schema struct {
		Endpoints map[string]map[string]struct {
			Parameters struct{ Properties json.RawMessage }
		}
	}
	if err = errors.Join(err, json.Unmarshal(data, &schema)); err != nil {
		t.Fatal(err)
	}
	var compare func(raw json.RawMessage, known optionSchema, taken reserved) map[string]publishedOption
	compare = func(raw json.RawMessage, known optionSchema, taken reserved) (published map[string]publishedOption) {
		if err := json.Unmarshal(raw, &published); err != nil {
			t.Fatal(err)
		}
		for name, option := range published {
			rule, found := known.byName()[strings.Replace(name, "[n]", "0", 1)]
			switch {
			case option.Alias != "" || name == "import-from" || taken[strings.Replace(name, "[n]", "#", 1)] != "":
			case !found || rule.flag != (option.Type == "boolean") || len(option.Enum) > 0 && rule.choices != nil && !slices.Equal(rule.choices, option.Enum):
				t.Errorf("Proxmox has %s as %s %v, and we have %+v", name, option.Type, option.Enum, rule)
			case rule.parts != nil && bytes.HasPrefix(option.Format, []byte("{")):
				compare(option.Format, rule.parts, nil)
			}
		}
		return published
	}
	vm := compare(schema.Endpoints["/nodes/{node}/qemu/{vmid}/config"]["PUT"].Parameters.Properties, vmOptions, reservedVMOptions)
	compare(vm["virtio[n]"].Format, diskOptions, reservedDiskOptions)
	compare(vm["net[n]"].Format, nicOptions, reservedNICOptions)
}
