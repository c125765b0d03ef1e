// Package sops runs the user's own sops program. What it decrypts passes through
// pipes, and is never on a disk or a command line.
package sops

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

// ErrLocked is wrapped when a file may well be sound, and sops or its key is not here.
var ErrLocked = errors.New("it is encrypted with SOPS")

// Encrypted reports whether a file holds values that sops has encrypted.
func Encrypted(data []byte) bool {
	text, err := yamlfile.Normalize("", data)
	return err == nil && bytes.Contains(text, []byte(yamlfile.SOPSValue))
}

// Program is the sops on PATH, with this process's environment. It is safe for concurrent use.
type Program struct {
	ctx context.Context

	// One at a time, and once for each content, since sops may ask for a passphrase or a touch.
	mu     sync.Mutex
	opened map[string][]byte
}

// New returns a Program that is ended when ctx is.
func New(ctx context.Context) *Program { return &Program{ctx: ctx, opened: map[string][]byte{}} }

// Decrypt returns the plain content of a file.
func (p *Program) Decrypt(path string, data []byte) ([]byte, error) {
	text, err := yamlfile.Normalize(path, data)
	if err != nil {
		return nil, err
	}
	format := formatOf(path, text)
	if format == "" {
		return nil, errors.New("it has values that SOPS encrypted, but not the sops section that opens them: copy the whole file")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	key := format + string(text)
	if p.opened[key] == nil {
		if p.opened[key], err = p.run("", "decrypt", format, text); err != nil {
			return nil, explain(err)
		}
	}
	return bytes.Clone(p.opened[key]), nil
}

// Encrypt returns YAML as a file at path should hold it, by the rules of the nearest .sops.yaml.
func (p *Program) Encrypt(path string, plain []byte) ([]byte, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return p.run(filepath.Dir(path), "encrypt", "yaml", plain, "--filename-override", path)
}

// formats go by where each keeps its metadata, since a file's name may end in .enc or the like.
var formats = []struct {
	name     string
	metadata *regexp.Regexp
}{
	{"yaml", regexp.MustCompile(`(?m)^["']?sops["']? *:`)},
	{"dotenv", regexp.MustCompile(`(?m)^sops_mac=`)},
	{"ini", regexp.MustCompile(`(?m)^\[sops\]`)},
}

func formatOf(path string, text []byte) string {
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) == nil && fields["sops"] != nil {
		// Any other kind of file is one value, called data.
		if len(fields) == 2 && bytes.HasPrefix(fields["data"], []byte(`"`)) && filepath.Ext(path) != ".json" {
			return "binary"
		}
		return "json"
	}
	for _, format := range formats {
		if format.metadata.Match(text) {
			return format.name
		}
	}
	return ""
}

// failure is how sops ended, and what it said.
type failure struct {
	code int
	said string
}

func (f *failure) Error() string { return "sops says: " + f.said }

// noise is how sops lays its messages out, and a key that it may quote.
var noise = regexp.MustCompile(`(?m)^\s*(- )?\| |(?s:Recovery failed because.*)|(?i:AGE-SECRET-KEY-\S*)`)

func (p *Program) run(dir, verb, format string, input []byte, flags ...string) ([]byte, error) {
	flags = append(flags, "--input-type", format, "--output-type", format)
	// Every version of sops takes this form. The other needs 3.10.
	args := append(append([]string{"--" + verb}, flags...), "/dev/stdin")
	if runtime.GOOS == "windows" {
		args = append([]string{verb}, flags...)
	}
	cmd := exec.CommandContext(p.ctx, "sops", args...)
	cmd.Dir, cmd.Stdin, cmd.WaitDelay = dir, bytes.NewReader(input), time.Second
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && p.ctx.Err() == nil {
		said := strings.Join(strings.Fields(noise.ReplaceAllString(string(exit.Stderr), " ")), " ")
		return nil, &failure{exit.ExitCode(), cmp.Or(said, exit.String())}
	}
	if err != nil {
		return nil, cmp.Or(p.ctx.Err(), err)
	}
	return output, nil
}

// The exit codes of sops.
const (
	badMACValue, badValue, macMismatch, noMAC = 24, 25, 51, 52
	noKey                                     = 128
)

func explain(err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w, and the program sops is not on PATH: install it", ErrLocked)
	}
	if f, ok := errors.AsType[*failure](err); ok {
		switch f.code {
		case noKey:
			return fmt.Errorf("%w, and no key here opens it; %w", ErrLocked, f)
		case badMACValue, badValue, macMismatch, noMAC:
			// Here sops would quote the value, or a hash of all of them.
			return errors.New("it was changed after SOPS encrypted it: undo that, and edit it with sops")
		}
	}
	return fmt.Errorf("decrypting it: %w", err)
}
