// Package storage snapshots and restores single volumes of a Proxmox storage,
// with the storage's own commands.
//
// Use it to work on volumes without Kubernetes. It stops no workload, and only
// refuses to swap a volume that is open; package snapshot builds on it to
// restore a claim. It cannot see that another host has a shared file open, so
// there the caller must know that none has.
//
// To copy a snapshot off the host, see [Storage.Contents]. [Storage.WriteVolume]
// and [Storage.WriteSnapshot] bring such a copy back.
//
// It supports LVM-thin, ZFS, Ceph RBD, and raw and qcow2 files. A volume is
// always named as in its Proxmox volume ID, after the colon: "vm-9999-pvc-x",
// or "9999/vm-9999-pvc-x.raw" on a storage of files.
package storage

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/storage/internal/dir"
	"github.com/kubepve/kubepve/snapshot/storage/internal/lvmthin"
	"github.com/kubepve/kubepve/snapshot/storage/internal/rbd"
	"github.com/kubepve/kubepve/snapshot/storage/internal/script"
	"github.com/kubepve/kubepve/snapshot/storage/internal/zfs"
)

// Config is a storage's entry in the Proxmox configuration.
type Config struct {
	Name string
	Type string
	// Shared says that several hosts reach the same volumes. On ZFS, that
	// means replication.
	Shared bool

	// Path is the directory of a storage of files.
	Path string

	// VolumeGroup and ThinPool are for LVM-thin.
	VolumeGroup string
	ThinPool    string

	// Pool is the parent dataset on ZFS, and the pool on Ceph.
	Pool string

	// The rest is for Ceph. Monitors is empty if Proxmox manages the cluster.
	Namespace string
	DataPool  string
	Monitors  string
	Username  string
}

// Storage is one storage as one host sees it. It is safe for concurrent use.
type Storage struct {
	id     string
	runner host.Runner
	kind   script.Type
}

// Open returns the storage on the runner's host, without contacting it. For a
// storage whose volumes cannot be restored safely, the error wraps
// [ErrUnsupported] and says why.
func Open(runner host.Runner, c Config) (*Storage, error) {
	kind, err := typeOf(c)
	if err != nil {
		return nil, fmt.Errorf("storage %s: %w", c.Name, err)
	}
	return &Storage{id: c.Name, runner: runner, kind: kind}, nil
}

func typeOf(c Config) (script.Type, error) {
	switch c.Type {
	case "lvmthin":
		return lvmthin.New(c.VolumeGroup, c.ThinPool)
	case "zfspool":
		if c.Shared {
			return script.Type{}, fmt.Errorf("%w: %s", ErrUnsupported, zfs.WhyNotReplicated)
		}
		return zfs.New(c.Pool)
	case "rbd":
		return rbd.New(rbd.Settings{
			ID: c.Name, Pool: c.Pool, Namespace: c.Namespace, DataPool: c.DataPool, Monitors: c.Monitors, User: c.Username,
		})
	case "dir":
		return dir.New(c.Path)
	case "nfs", "cephfs", "glusterfs":
		if c.Path == "" {
			c.Path = "/mnt/pve/" + c.Name
		}
		return dir.New(c.Path)
	case "lvm":
		return script.Type{}, fmt.Errorf("%w: a snapshot on thick LVM has a fixed size, is lost when that fills, "+
			"and is used up by a restore; move the volume to LVM-thin", ErrUnsupported)
	}
	return script.Type{}, fmt.Errorf("%w: its type is %q; snapshots work on lvmthin, zfspool, rbd, dir, nfs, cephfs and glusterfs",
		ErrUnsupported, c.Type)
}

// TracksChanges says whether [Storage.Contents] can leave out what a base has.
func (s *Storage) TracksChanges() bool { return s.kind.TracksChanges }

// DiskName returns the name for a new volume that a VMID owns: "vm-9999-NAME" or, on a
// storage of files, "9999/vm-9999-NAME.raw". The CSI driver's NAME is that of the PersistentVolume.
func (s *Storage) DiskName(vmid int, name string) string {
	disk := fmt.Sprintf("vm-%d-%s", vmid, name)
	if s.kind.Files {
		return fmt.Sprintf("%d/%s.raw", vmid, disk)
	}
	return disk
}

func (s *Storage) checkVolume(volume string) error {
	if !s.kind.Volume.MatchString(volume) {
		return fmt.Errorf("%q is not the name of a disk on this type of storage", volume)
	}
	return nil
}

// reply is all that came back from one script.
type reply struct {
	output  []byte
	answers map[int]script.Answer
	err     error
}

func (s *Storage) call(ctx context.Context, function string, vars script.Vars) reply {
	return run(ctx, s.runner, s.kind.Call(function, vars))
}

func run(ctx context.Context, runner host.Runner, text string) reply {
	output, err := runner.Run(ctx, text)
	return reply{output: output, answers: script.Answers(output), err: err}
}

var errNoAnswer = errors.New("the command on the host ended without an answer, so its outcome is not known")

// answer returns the outcome of one item. An answer that arrived counts even if
// the connection was lost afterwards.
func (r reply) answer(item int) (script.Answer, error) {
	a, ok := r.answers[item]
	if whole := r.answers[script.Whole]; !ok && whole.Reason != "" {
		a, ok = whole, true
	}
	switch {
	case ok && a.Reason == "":
		return a, nil
	case ok:
		return a, failure(a)
	case r.err != nil:
		return a, r.err
	}
	return a, errNoAnswer
}

// scan reads the values that a script which does one thing answered.
func (r reply) scan(values ...any) error {
	a, err := r.answer(script.Whole)
	if err != nil {
		return err
	}
	return a.Scan(values...)
}
