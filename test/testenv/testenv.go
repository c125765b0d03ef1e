// Package testenv finds the programs and data that tests need, and skips a
// test that lacks them. Under "make test" a missing program is a failure.
package testenv

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kubepve/kubepve/test/tools"
)

// Tool returns the path of the named program.
func Tool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := tools.Program(name)
	if err != nil {
		Missing(tb, err)
	}
	return path
}

// Missing ends a test that cannot run because a tool is not installed.
func Missing(tb testing.TB, reason error) {
	tb.Helper()
	if os.Getenv("KUBEPVE_REQUIRE_TOOLS") != "" {
		tb.Fatal(reason)
	}
	skip(tb, reason.Error())
}

// Slow skips a test under -short. It is for those that start real servers or guests.
func Slow(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("too slow for -short")
	}
}

// Data returns the path of a file of the outside data that KUBEPVE_DATA names.
func Data(tb testing.TB, name string) string {
	tb.Helper()
	dir := os.Getenv("KUBEPVE_DATA")
	if dir == "" {
		skip(tb, "KUBEPVE_DATA is not set, and "+name+" is needed from it")
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		tb.Fatalf("KUBEPVE_DATA: %v", err)
	}
	return path
}

// skip also writes to the terminal, because "go test ./..." hides all that a
// passing package prints and would otherwise look like a full run.
func skip(tb testing.TB, reason string) {
	tb.Helper()
	if !testing.Verbose() {
		announce("skipped " + tb.Name() + ": " + reason + "\n")
	}
	tb.Skip(reason)
}

func announce(line string) {
	terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0)
	if err != nil {
		_, _ = os.Stderr.WriteString(line)
		return
	}
	defer terminal.Close()
	_, _ = terminal.WriteString(line)
}
