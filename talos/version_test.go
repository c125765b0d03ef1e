package talos_test

import (
	"errors"
	"testing"

	"github.com/kubepve/kubepve/talos"
)

func TestUnsupportedVersionsAndJumpsSayWhatWouldWork(t *testing.T) {
	t.Parallel()
	pair, upgrade, kubernetes := talos.CheckVersions, talos.CheckUpgrade, talos.CheckKubernetesUpgrade
	for _, c := range []struct {
		check      func(a, b string) error
		a, b, want string
	}{
		{pair, "v1.11.0", "1.29.0", ""},
		{pair, "1.13.9", "v1.36.1", ""},
		{pair, "v1.12.6", "1.29.5", "supports 1.30 to 1.35"},
		{pair, "v1.12.6", "1.36.0", "supports 1.30 to 1.35"},
		{pair, "v1.10.7", "1.33.0", "use 1.11 to 1.14"},
		{pair, "v1.14.0", "1.37.1", ""},
		{pair, "v1.14.0-rc.1", "1.31.9", "supports 1.32 to 1.37"},
		{pair, "v1.14.0", "1.38.0", "supports 1.32 to 1.37"},
		{upgrade, "v1.13.9", "v1.14.0", ""},
		{upgrade, "v1.12.6", "v1.14.0", "upgrade to 1.13 first"},
		{pair, "v1.15.0", "1.35.0", "use 1.11 to 1.14"},
		{pair, "v1.12.6", "1.34", `Kubernetes "1.34" is not a version`},
		{upgrade, "v1.12.6", "v1.12.6", ""},
		{upgrade, "v1.12.6", "v1.12.1", ""},
		{upgrade, "v1.10.7", "v1.11.6", ""},
		{upgrade, "v1.11.6", "v1.13.9", "upgrade to 1.12 first"},
		{upgrade, "v1.13.9", "v1.12.6", "downgrade"},
		{upgrade, "v1.14.0", "v1.15.0", "not supported"},
		{kubernetes, "1.33.9", "v1.34.0", ""},
		{kubernetes, "1.32.0", "1.34.3", "upgrade to 1.33 first"},
		{kubernetes, "1.34.3", "1.33.9", "downgrade"},
		{kubernetes, "1.34.3", "2.34.3", "major version"},
	} {
		err := c.check(c.a, c.b)
		if c.want == "" {
			check(t, err)
			continue
		}
		fails(t, err, nil, c.want)
		if _, ok := errors.AsType[*talos.VersionError](err); !ok {
			t.Errorf("%v is not a VersionError", err)
		}
	}
}
