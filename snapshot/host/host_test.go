package host_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

// servers is two real SSH servers, pve1 and pve2, each with a home in dir.
type servers struct{ dir, config string }

func startServers(t *testing.T) servers {
	t.Helper()
	testenv.Tool(t, "ssh")
	dir := t.TempDir()
	hosts, err := storagehost.Start(t.Context(), storagehost.Options{Dir: dir, Hosts: []string{"pve1", "pve2"}})
	if errors.Is(err, tools.ErrMissing) {
		testenv.Missing(t, err)
	}
	must(t, err)
	t.Cleanup(func() { must(t, hosts.Close()) })
	return servers{dir, hosts.SSHConfig()}
}

func (s servers) read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(s.dir, name))
	must(t, err)
	return string(data)
}

func (s servers) logins(t *testing.T, name string) int {
	return strings.Count(s.read(t, name+"/sshd.log"), "Accepted publickey")
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func newPool(t *testing.T, options ...host.Option) *host.Connections {
	t.Helper()
	pool, err := host.New(options...)
	must(t, err)
	t.Cleanup(func() { must(t, pool.Close()) })
	return pool
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantOn(t *testing.T, r host.Runner, name string) {
	t.Helper()
	if out, err := r.Run(t.Context(), `basename "$PWD"`); err != nil || string(out) != name+"\n" {
		t.Errorf("ran on %q with error %v, want %s", out, err, name)
	}
}

func wantUnreachable(t *testing.T, r host.Runner, advice string) {
	t.Helper()
	if _, err := r.Run(t.Context(), "true"); !errors.Is(err, host.ErrUnreachable) || !strings.Contains(err.Error(), advice) {
		t.Errorf("got %v, want an unreachable host and %q", err, advice)
	}
}

func awaitFile(t *testing.T, path string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(path); err == nil {
			return
		}
	}
	t.Errorf("%s never appeared", path)
}

func TestManyScriptsShareOneLogin(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	pool := newPool(t, host.WithSSHConfig(s.config))
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() { wantOn(t, pool.Host("pve2"), "pve2") })
	}
	all.Wait()
	if n := s.logins(t, "pve2"); n != 1 {
		t.Errorf("%d logins, want 1", n)
	}
	must(t, pool.Close())
	wantUnreachable(t, pool.Host("pve2"), "closed")
}

func TestTheUsersConfigAppliesJumpHostsIncluded(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	config := write(t, "config", "Host pve2\n  ProxyJump pve1\n  RequestTTY force\n  RemoteCommand false\n"+s.read(t, "ssh_config"))
	wantOn(t, newPool(t, host.WithSSHConfig(config)).Host("pve2"), "pve2")
	if n := s.logins(t, "pve1"); n != 1 {
		t.Errorf("%d logins on the jump host, want 1", n)
	}
}

func TestAnAddressAKeyAndKnownHostsNeedNoConfig(t *testing.T) {
	t.Parallel()
	s := startServers(t)
	port := regexp.MustCompile(`Port (\d+)`).FindStringSubmatch(s.read(t, "ssh_config"))[1]
	keys := strings.Split(s.read(t, "known_hosts"), "\n")
	reach := func(user, hostKey string) host.Runner {
		return newPool(t,
			host.WithSSHConfig(write(t, "config", "IdentityAgent none\nGlobalKnownHostsFile none\n")),
			host.WithAddress("first", "127.0.0.1:"+port),
			host.WithUser(user),
			host.WithIdentityFile(filepath.Join(s.dir, "id_ed25519")),
			host.WithKnownHosts(write(t, "known hosts", fmt.Sprintf("[127.0.0.1]:%s %s\n", port, hostKey[len("pve1 "):]))),
		).Host("first")
	}
	wantOn(t, reach("proxmox", keys[0]), "pve1")
	wantUnreachable(t, reach("proxmox", keys[1]), "check the host's key")
	wantUnreachable(t, reach("nobody", keys[0]), "check the user name")
}

func TestAScriptOutlivesItsCaller(t *testing.T) {
	t.Parallel()
	pool := newPool(t, host.WithSSHConfig(startServers(t).config), host.WithLocal("here"))
	for _, name := range []string{"pve1", "here"} {
		dir := t.TempDir()
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			awaitFile(t, filepath.Join(dir, "begun"))
			cancel()
		}()
		_, err := pool.Host(name).Run(ctx, "cd '"+dir+`'; touch begun
			for _ in $(seq 6000); do [ -e go ] || sleep 0.01; done
			echo to nobody; touch finished`)
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v, want a cancellation", name, err)
		}
		must(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o600))
		awaitFile(t, filepath.Join(dir, "finished"))
	}
}

func TestAFailingScriptKeepsItsOutputAndSaysWhy(t *testing.T) {
	t.Parallel()
	pool := newPool(t, host.WithSSHConfig(startServers(t).config))
	out, err := pool.Host("pve1").Run(t.Context(), "cat; echo half; echo no such pool >&2; exit 5")
	if string(out) != "half\n" || err == nil || errors.Is(err, host.ErrUnreachable) || !strings.Contains(err.Error(), "on pve1: no such pool") {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestSudoIsNeverLeftToAskForAPassword(t *testing.T) {
	sudo := write(t, "sudo", `#!/bin/sh
		[ "$1" = -n ] && [ -z "$LOCKED" ] || { echo "sudo: a password is required" >&2; exit 1; }
		shift; echo chatter; ELEVATED=yes exec "$@"`)
	t.Setenv("PATH", filepath.Dir(sudo))
	runner := newPool(t, host.WithLocal("pve1"), host.WithSudo()).Host("pve1")
	if out, err := runner.Run(t.Context(), `echo "$ELEVATED"`); err != nil || string(out) != "yes\n" {
		t.Errorf("got %q, %v", out, err)
	}
	t.Setenv("LOCKED", "yes")
	wantUnreachable(t, runner, "without a password")
}

func TestBadNamesAndSettingsAreRefusedBeforeSSHRuns(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for _, name := range []string{"", "-V", "pve1 true", "$(true)", "root@pve1"} {
		wantUnreachable(t, newPool(t).Host(name), "not the name of a host")
	}
	_, err := host.New(host.WithAddress("pve1", "-V"), host.WithUser("-V"), host.WithSSHConfig(filepath.Join(t.TempDir(), "absent")))
	for _, problem := range []string{"host pve1", "SSH user", "SSH config"} {
		if err == nil || !strings.Contains(err.Error(), problem) {
			t.Errorf("got %v, want a word on the %s", err, problem)
		}
	}
}
