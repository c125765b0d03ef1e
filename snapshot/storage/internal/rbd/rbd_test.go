package rbd

import "testing"

// A snapshot is found by its name, so these are a stored format.
func TestNamesAreStable(t *testing.T) {
	const volume = "vm-9999-pvc-x"
	for name, want := range map[string]string{
		"daily":        volume + "@kubepve.daily",
		"new+7c9e41d2": "kubepve-new." + volume,
	} {
		if got := object(volume, name); got != want {
			t.Errorf("%s is stored as %s, want %s", name, got, want)
		}
	}
}
