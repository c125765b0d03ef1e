package host

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAScriptCutShortInTransitDoesNothing(t *testing.T) {
	whole := frame("echo first\nif true; then echo second; fi\necho third")
	for n := range strings.LastIndex(whole, "}") {
		sh := exec.Command("/bin/sh", "-s")
		sh.Stdin = strings.NewReader(whole[:n])
		if out, _ := sh.Output(); len(out) > 0 {
			t.Fatalf("the first %d bytes printed %q", n, out)
		}
	}
}

func TestAddressesAreReadAsSSHUsersWriteThem(t *testing.T) {
	for text, want := range map[string]address{
		"pve1.example.com":        {host: "pve1.example.com"},
		"root@192.0.2.1:2222":     {user: "root", host: "192.0.2.1", port: "2222"},
		"me@example.com@pve1":     {user: "me@example.com", host: "pve1"},
		"2001:db8::1":             {host: "2001:db8::1"},
		"[2001:db8::1]":           {host: "2001:db8::1"},
		"admin@[2001:db8::1]:222": {user: "admin", host: "2001:db8::1", port: "222"},
	} {
		if got, ok := parseAddress(text); !ok || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", text, got, ok, want)
		}
	}
}

func FuzzAnAddressHoldsNoOptionAndNoShellSyntax(f *testing.F) {
	for _, seed := range []string{"root@pve1:22", "-v", "-l@pve1", "a b", "$(true)", "pve1:0", "pve1:x", "fe80::1%;", "@", "[]", "a\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		a, ok := parseAddress(text)
		if !ok {
			return
		}
		for _, part := range []string{a.user, a.host, a.port} {
			if a.host == "" || strings.HasPrefix(part, "-") || strings.ContainsAny(part, " \t\n'\"`$;&|<>(){}*?\\") {
				t.Errorf("%q was accepted as %+v", text, a)
			}
		}
	})
}
