package dns

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

const (
	// claimLabel goes before the endpoint's name to give the name of its claims.
	claimLabel   = "_kubepve"
	claimVersion = 1
)

// claim is the content of a TXT record that says whose an address record is.
type claim struct {
	owner   string
	address netip.Addr
}

func (c claim) String() string {
	return fmt.Sprintf("kubepve=%d,owner=%s,address=%s", claimVersion, c.owner, c.address)
}

var errNoClaim = errors.New("not a claim")

// parseClaim fails with errNoClaim for a TXT record that has nothing to do with this package.
func parseClaim(text string) (claim, error) {
	// Some providers return the quotes of the zone file.
	rest, ok := strings.CutPrefix(strings.Trim(text, `"`), "kubepve=")
	if !ok {
		return claim{}, errNoClaim
	}
	version, rest, _ := strings.Cut(rest, ",")
	if n, err := strconv.Atoi(version); err == nil && n > claimVersion {
		return claim{}, fmt.Errorf("a newer kubepve wrote the TXT record %q; upgrade this one", text)
	}
	owner, address, _ := strings.Cut(strings.TrimPrefix(rest, "owner="), ",address=")
	addr, err := netip.ParseAddr(address)
	if c := (claim{owner, addr}); err == nil && c.String() == strings.Trim(text, `"`) {
		return c, nil
	}
	return claim{}, fmt.Errorf("the TXT record %q is damaged; delete it", text)
}
