package controlplane

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"

	"github.com/kubepve/kubepve/test/tools"
)

func (c *ControlPlane) etcdURL() string { return "http://" + c.Address.Addr().String() + ":2379" }

func (c *ControlPlane) startEtcd(ctx context.Context, snapshot []byte) error {
	peer := "http://" + c.Address.Addr().String() + ":2380"
	member := []string{
		"--name=default",
		"--data-dir=" + c.path("etcd"),
		"--initial-cluster=default=" + peer,
		"--initial-advertise-peer-urls=" + peer,
	}
	if snapshot != nil {
		file := c.path("recovered.db")
		if err := os.WriteFile(file, snapshot, 0o600); err != nil {
			return err
		}
		if err := etcdctl(ctx, append([]string{"snapshot", "restore", file, "--skip-hash-check"}, member...)...); err != nil {
			return err
		}
	}
	p, err := c.run("etcd", append(member,
		"--listen-peer-urls="+peer,
		"--listen-client-urls="+c.etcdURL(),
		"--advertise-client-urls="+c.etcdURL(),
		"--heartbeat-interval=50",
		"--election-timeout=250",
		"--unsafe-no-fsync",
	)...)
	if err != nil {
		return err
	}
	direct := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return await(ctx, p, direct, c.etcdURL()+"/health")
}

// Snapshot returns etcd's database, without the checksum that a snapshot
// stream ends with.
func (c *ControlPlane) Snapshot(ctx context.Context) ([]byte, error) {
	dir, err := os.MkdirTemp(c.dir, "snapshot")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := dir + "/etcd.db"
	if err := etcdctl(ctx, "--endpoints="+c.etcdURL(), "snapshot", "save", file); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if len(data) <= sha256.Size {
		return nil, errors.New("etcdctl saved an empty snapshot")
	}
	return data[:len(data)-sha256.Size], nil
}

func etcdctl(ctx context.Context, args ...string) error {
	program, err := tools.Program("etcdctl")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"ETCDCTL_API=3"}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("etcdctl: %w: %s", err, output)
	}
	return nil
}
