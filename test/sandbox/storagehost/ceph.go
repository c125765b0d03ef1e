package storagehost

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/kubepve/kubepve/test/tools"
)

// Ceph is a real Ceph cluster of one monitor, one manager and one OSD, on
// loopback. It keeps its data in memory and asks for no authentication.
type Ceph struct {
	// Monitor is the value for a storage's monhost.
	Monitor string

	dir     string
	daemons []*process
}

// cephConfig takes the cluster's ID, monitor, directory and unpacked packages.
// The short intervals make a snapshot take milliseconds instead of a second.
const cephConfig = `[global]
fsid = %[1]s
mon host = %[2]s
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
run dir = %[3]s
crash dir = %[3]s
admin socket =
log to file = false
mon cluster log to file = false
mon data = %[3]s/mon
mgr data = %[3]s/mgr
osd data = %[3]s/osd
mgr module path = %[3]s/mgr
plugin dir = %[4]s/ceph
erasure code dir = %[4]s/ceph/erasure-code
osd class dir = %[4]s/rados-classes
osd objectstore = memstore
memstore device bytes = 4294967296
osd pool default size = 1
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
mon data avail crit = 0
paxos propose interval = 0.01
paxos min wait = 0.001
mgr stats period = 1
mgr tick period = 1
`

// StartCeph returns once the cluster has the named pool and reports its space.
func StartCeph(ctx context.Context, dir, pool string) (*Ceph, error) {
	libraries, err := tools.File("storage/host/usr/lib/x86_64-linux-gnu")
	if err != nil {
		return nil, err
	}
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	c := &Ceph{Monitor: fmt.Sprintf("v2:%s:%d", loopback, port), dir: dir}
	for _, daemon := range []string{"mon", "mgr", "osd"} {
		if err := os.MkdirAll(filepath.Join(dir, daemon), 0o700); err != nil {
			return nil, err
		}
	}
	id := uuid.NewString()
	if err := os.WriteFile(filepath.Join(dir, "ceph.conf"), fmt.Appendf(nil, cephConfig, id, c.Monitor, dir, libraries), 0o600); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, startDeadline)
	defer cancel()
	if err := c.start(ctx, id, pool); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("starting Ceph in %s: %w", dir, err)
	}
	return c, nil
}

func (c *Ceph) start(ctx context.Context, id, pool string) error {
	osd := uuid.NewString()
	for _, step := range []string{
		"monmaptool --create --fsid " + id + " --addv a [" + c.Monitor + "] monmap",
		"ceph-mon -i a --mkfs --monmap monmap",
		"ceph-mon -i a -f --public-addr " + c.Monitor,
		"ceph-mgr -i a -f",
		"ceph osd new " + osd,
		"ceph-osd -i 0 --mkfs --osd-uuid " + osd,
		"ceph-osd -i 0 -f",
		"ceph osd pool create " + pool + " 1",
		"rbd pool init " + pool,
	} {
		if _, err := c.run(ctx, strings.Fields(step)...); err != nil {
			return err
		}
	}
	for {
		usage, err := c.run(ctx, "ceph", "df", "--format", "json")
		if err != nil || strings.Contains(usage, `"`+pool+`"`) && !strings.Contains(usage, `"max_avail":0`) {
			return err
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// run waits for a command, unless that is a daemon in the foreground.
func (c *Ceph) run(ctx context.Context, args ...string) (string, error) {
	program, err := tools.File("bin/" + args[0])
	if err != nil {
		return "", err
	}
	isDaemon := slices.Contains(args, "-f")
	if isDaemon {
		ctx = context.WithoutCancel(ctx)
	}
	cmd := exec.CommandContext(ctx, program, append(args[1:], "-c", filepath.Join(c.dir, "ceph.conf"))...)
	cmd.Dir = c.dir
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	if isDaemon {
		daemon, err := startProcess(cmd, filepath.Join(c.dir, args[0]+".log"))
		if err == nil {
			c.daemons = append(c.daemons, daemon)
		}
		return "", err
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

// Close ends the cluster.
func (c *Ceph) Close() error {
	for _, daemon := range c.daemons {
		daemon.Kill()
	}
	return nil
}
