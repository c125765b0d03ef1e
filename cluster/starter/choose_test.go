package starter

import (
	"strings"
	"testing"

	"github.com/kubepve/kubepve/proxmox"
)

func TestTheVIPIsGuessedOnTheRoutedBridgeClearOfKnownAddresses(t *testing.T) {
	for _, c := range []struct{ cidr, gateway, want string }{
		{"192.0.2.11/24", "192.0.2.1", "192.0.2.250"},
		{"192.0.2.250/24", "192.0.2.249", "192.0.2.248"},
		{"192.0.2.2/27", "192.0.2.1", "192.0.2.26"},
		{"192.0.2.2/30", "192.0.2.1", ""},
		{"", "192.0.2.1", ""},
	} {
		s := &site{hosts: []*host{{bridges: []proxmox.Bridge{
			{Name: "vmbr0", CIDR: "198.51.100.2/24"}, {Name: "vmbr1", CIDR: c.cidr, Gateway: c.gateway},
		}}}}
		var d draft
		switch err := d.chooseNetwork(s); {
		case c.want == "" && (err == nil || !strings.Contains(err.Error(), "name an unused one")):
			t.Errorf("%s: got %s, %v; want a request for a VIP", c.cidr, d.VIP, err)
		case c.want != "" && (err != nil || d.VIP.String() != c.want || !strings.Contains(d.notes[0], "is a guess")):
			t.Errorf("%s: got %s, %q, %v; want %s and a note", c.cidr, d.VIP, d.notes, err, c.want)
		}
	}
}
