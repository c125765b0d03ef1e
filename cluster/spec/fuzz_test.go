package spec

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzAnAddressRangeLiesInItsSubnetAndReadsBack(f *testing.F) {
	for _, seed := range []string{
		"192.0.2.20/24", "192.0.2.20 - 192.0.2.29/24", "192.0.2.0/31", "192.0.2.255/24", "192.0.2.9-192.0.2.1/24",
		"2001:db8::1-2001:db8::9/64", "192.0.2.1-2001:db8::1/24", "fe80::1-fe80::2%eth0/64", "::ffff:192.0.2.1/120", "-/", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parseRange(text)
		if err != nil {
			return
		}
		if !r.contains(r.first) || !r.contains(r.last) || r.contains(r.first.Prev()) || r.contains(r.last.Next()) {
			t.Errorf("%q read as %+v", text, r)
		}
		if again, err := parseRange(fmt.Sprintf("%s-%s/%d", r.first, r.last, r.subnet.Bits())); err != nil || again != r {
			t.Errorf("%q read as %+v, and back as %+v, %v", text, r, again, err)
		}
	})
}

func FuzzAVersionReadsAlikeWithAndWithoutItsV(f *testing.F) {
	for _, seed := range []string{"1.34.3", "v1.13.9", "v1.14.0-beta.1", "1.30", "vv1.2.3", "01.2.3", "1.2.3\n", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var v Version
		if v.UnmarshalText([]byte(text)) != nil {
			return
		}
		for _, form := range []string{v.String(), v.Bare()} {
			var again Version
			if err := again.UnmarshalText([]byte(form)); err != nil || again != v || !strings.HasPrefix(v.Bare(), v.minor()+".") {
				t.Errorf("%q read as %q, and back from %q as %q, %v", text, v, form, again, err)
			}
		}
	})
}
