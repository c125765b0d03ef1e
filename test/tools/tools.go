// Package tools locates what "make tools" installs, for tests and the sandbox.
package tools

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// ErrMissing is wrapped by the error for anything that is not installed.
var ErrMissing = errors.New(`not installed; run "make tools"`)

// Program returns the path of a program, from the tools directory or PATH.
func Program(name string) (string, error) {
	if path, err := File("bin/" + name); err == nil {
		return path, nil
	}
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("%s: %w", name, ErrMissing)
}

// File returns the path of a file in the tools directory, which is
// KUBEPVE_TOOLS if that is set and otherwise .tools in the checkout.
func File(name string) (string, error) {
	path := filepath.Join(dir(), filepath.FromSlash(name))
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s: %w", name, ErrMissing)
	}
	return path, nil
}

func dir() string {
	if dir := os.Getenv("KUBEPVE_TOOLS"); dir != "" {
		return dir
	}
	return filepath.Join(Checkout(), ".tools")
}

// Checkout returns the root of the source tree that this program was built
// from, so that the sandbox finds its tools from any working directory.
func Checkout() string {
	_, file, _, _ := runtime.Caller(0)
	if filepath.IsAbs(file) {
		return filepath.Join(filepath.Dir(file), "..", "..")
	}
	// Built with -trimpath: look upwards from the working directory.
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	return start
}
