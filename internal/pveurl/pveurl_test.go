package pveurl_test

import (
	"testing"

	"github.com/kubepve/kubepve/internal/pveurl"
)

// An empty result stands for a refusal.
var urls = map[string]string{
	"pve1":                             "https://pve1:8006/api2/json",
	"https://PVE1/\r\n":                "https://pve1:8006/api2/json",
	"pve1:8006":                        "https://pve1:8006/api2/json",
	"https://pve1/api2/json":           "https://pve1:8006/api2/json",
	"https://pve1:8006/api2/json/":     "https://pve1:8006/api2/json",
	"https://pve1:8006/#v1:0:18:4::::": "https://pve1:8006/api2/json",
	"2001:db8::1":                      "https://[2001:db8::1]:8006/api2/json",
	"https://[2001:db8::1]":            "https://[2001:db8::1]:8006/api2/json",
	"https://example.com:443/pve":      "https://example.com:443/pve/api2/json",
	"":                                 "",
	"http://pve1":                      "",
	"https://root:secret@pve1":         "",
	"https://2001:db8::1":              "",
	"pve1:99999":                       "",
}

func TestAURLIsCompletedOrRefused(t *testing.T) {
	for text, want := range urls {
		if got, err := pveurl.Normalize(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzNormalize(f *testing.F) {
	for text := range urls {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if first, err := pveurl.Normalize(text); err == nil {
			if second, err := pveurl.Normalize(first); err == nil && second != first {
				t.Errorf("%q gives %q, and that gives %q", text, first, second)
			}
		}
	})
}
