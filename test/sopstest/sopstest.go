// Package sopstest encrypts files with the real sops, to an age key of this process.
package sopstest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"filippo.io/age"

	"github.com/kubepve/kubepve/test/testenv"
)

var (
	once      sync.Once
	recipient string
)

// Recipient puts sops on PATH and a key in its environment, and returns the public key.
// Both last as long as the process, so that tests can run in parallel.
func Recipient(tb testing.TB) string {
	tb.Helper()
	program := testenv.Tool(tb, "sops")
	once.Do(func() {
		identity, errKey := age.GenerateX25519Identity()
		target, errLink := filepath.EvalSymlinks(program)
		if err := errors.Join(errKey, errLink); err != nil {
			tb.Fatal(err)
		}
		path := filepath.Dir(target) + string(filepath.ListSeparator) + os.Getenv("PATH")
		if err := errors.Join(os.Setenv("PATH", path), os.Setenv("SOPS_AGE_KEY", identity.String())); err != nil { //nolint:usetesting // tb.Setenv forbids parallel tests
			tb.Fatal(err)
		}
		recipient = identity.Recipient().String()
	})
	return recipient
}

// Stranger returns a public key whose private key nobody has.
func Stranger(tb testing.TB) string {
	tb.Helper()
	Recipient(tb)
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		tb.Fatal(err)
	}
	return identity.Recipient().String()
}

// Write writes a file and has sops encrypt it in place, as its name and the flags say.
func Write(tb testing.TB, recipient, path, content string, flags ...string) {
	tb.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		tb.Fatal(err)
	}
	args := append(append([]string{"encrypt", "--in-place", "--age", recipient}, flags...), path)
	if output, err := exec.CommandContext(tb.Context(), "sops", args...).CombinedOutput(); err != nil {
		tb.Fatalf("sops: %v\n%s", err, output)
	}
}
