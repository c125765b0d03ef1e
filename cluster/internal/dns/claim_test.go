package dns

import (
	"strings"
	"testing"
)

func FuzzParseClaim(f *testing.F) {
	for _, seed := range []string{
		"kubepve=1,owner=c1,address=192.0.2.1", `"kubepve=1,owner=c1,address=2001:db8::1"`,
		"kubepve=2", "kubepve=1,owner=", "kubepve=1,c1,address=192.0.2.1", "v=spf1", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := parseClaim(text); err == nil && (!c.address.IsValid() || c.String() != strings.Trim(text, `"`)) {
			t.Errorf("%q was read as %q", text, c)
		}
	})
}
