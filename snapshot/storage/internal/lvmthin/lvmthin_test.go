package lvmthin

import (
	"strings"
	"testing"
)

// A snapshot is found by its name, so these are a stored format.
func TestNamesAreStableAndShortEnoughToActivate(t *testing.T) {
	const volume = "vm-9999-pvc-6f1c0a52-7d0e-4c1b-9a55-0d2b8f3e9c41"
	for name, want := range map[string]string{
		"daily":                 "kubepve." + volume + ".daily",
		"snap_20240105_0300":    volume + "_snap_20240105_0300",
		strings.Repeat("a", 63): "kubepve." + volume + "." + strings.Repeat("a", 35) + "+dfff1dea8a6fa336",
	} {
		if got := object("pve", volume, name); got != want || deviceNameLength("pve", got) > 127 {
			t.Errorf("%s is stored as %s, want %s", name, got, want)
		}
	}
}
