// Package e2e runs the built programs against the sandbox, as a user does.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "e2e"); err != nil {
		panic(err)
	}
	code := m.Run()
	_ = os.RemoveAll(binDir)
	os.Exit(code)
}

// build uses this test's race setting, and so the packages compiled for it.
var build = sync.OnceValue(func() error {
	// Looking at the sources keeps "go test" from reusing a stale result.
	err := filepath.WalkDir(tools.Checkout(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != tools.Checkout() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
	cmd := exec.Command("go", "build", "-o", binDir, "-buildvcs=false", "-ldflags=-s -w", raceFlag(), "./cmd/...", "./examples/...")
	cmd.Dir = tools.Checkout()
	if output, failure := cmd.CombinedOutput(); failure != nil {
		return fmt.Errorf("go build: %w\n%s", failure, output)
	}
	return err
})

func raceFlag() string {
	info, ok := debug.ReadBuildInfo()
	return fmt.Sprint("-race=", ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

// A user has a home, a working directory and an environment of their own, and
// remembers all that was printed.
type user struct {
	dir  string
	env  []string
	seen *transcript
	// prelude comes before each command, and patience bounds it.
	prelude  string
	patience time.Duration
}

func newUser(t *testing.T, programs ...string) user {
	t.Helper()
	testenv.Slow(t)
	if runtime.GOOS != "linux" {
		t.Skip("the sandbox needs Linux")
	}
	path := []string{binDir}
	for _, program := range append(programs, "kubectl") {
		path = append(path, filepath.Dir(testenv.Tool(t, program)))
	}
	check(t, build())
	return user{dir: t.TempDir(), seen: &transcript{}, patience: 8 * time.Minute, env: []string{
		"PATH=" + strings.Join(append(path, os.Getenv("PATH")), ":"),
		"HOME=" + t.TempDir(),
		"KUBEPVE_TOOLS=" + os.Getenv("KUBEPVE_TOOLS"),
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
	}}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (u user) with(env ...string) user {
	u.env = slices.Concat(u.env, env)
	return u
}

func (u user) read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(u.dir, name))
	check(t, err)
	return string(data)
}

func (u user) write(t *testing.T, name, content string) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(u.dir, name), []byte(content), 0o600))
}

type result struct {
	stdout, stderr string
	code           int
}

// try runs a shell command, with the sandbox's environment if there is one.
func (u user) try(t *testing.T, command string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), u.patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "sh", "-c", "if [ -f env ]; then . ./env; fi; "+u.prelude+command)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = u.dir, u.env, &stdout, &stderr, 10*time.Second
	started := time.Now()
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	r := result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	u.seen.add(command, r.stdout+r.stderr)
	t.Logf("%.1f s, exit %d: %s", time.Since(started).Seconds(), r.code, command)
	return r
}

// run is try for a command that must succeed, and returns its standard output.
func (u user) run(t *testing.T, command string) string {
	t.Helper()
	return u.exits(t, 0, command).stdout
}

func (u user) exits(t *testing.T, code int, command string) result {
	t.Helper()
	r := u.try(t, command)
	if r.code != code {
		t.Fatalf("exit %d, want %d\nstdout:\n%s\nstderr:\n%s", r.code, code, r.stdout, r.stderr)
	}
	return r
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// serve starts the sandbox in the user's directory. stop sends SIGTERM, and
// checks that nothing which it started is left.
func (u user) serve(t *testing.T, flags ...string) (stop func(*testing.T)) {
	t.Helper()
	var log bytes.Buffer
	cmd := exec.Command(filepath.Join(binDir, "sandbox"), append([]string{"serve", "--dir", u.dir}, flags...)...)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = u.env, &log, 10*time.Second
	dieWithParent(cmd)
	ended := make(chan struct{})
	started := make(chan error)
	go func() {
		// The parent-death signal is tied to this thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(ended)
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait()
		}
	}()
	check(t, <-started)
	terminate := func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		<-ended
	}
	t.Cleanup(terminate)

	for {
		if _, err := os.Stat(filepath.Join(u.dir, "env")); err == nil {
			break
		}
		select {
		case <-ended:
			if strings.Contains(log.String(), tools.ErrMissing.Error()) {
				testenv.Missing(t, errors.New(log.String()))
			}
			t.Fatalf("the sandbox ended: %s", &log)
		case <-time.After(50 * time.Millisecond):
		}
	}
	return func(t *testing.T) {
		t.Helper()
		terminate()
		if !cmd.ProcessState.Success() {
			t.Errorf("the sandbox ended with %s: %s", cmd.ProcessState, &log)
		}
		u.seen.add("sandbox serve", log.String())
		for deadline := time.Now().Add(time.Minute); len(processesIn(u.dir)) > 0; time.Sleep(100 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("still running: %q", processesIn(u.dir))
			}
		}
	}
}

// processesIn returns the command lines that name dir.
func processesIn(dir string) []string {
	var found []string
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); bytes.Contains(line, []byte(dir+"/")) {
			found = append(found, string(line))
		}
	}
	return found
}
