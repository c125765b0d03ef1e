package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// VMRef says where a VM is.
type VMRef struct {
	Host string
	VMID int
}

// String returns the reference as "VM 100 on pve1".
func (r VMRef) String() string { return fmt.Sprintf("VM %d on %s", r.VMID, r.Host) }

func (r VMRef) route(segments ...string) string {
	return route(append([]string{"nodes", r.Host, "qemu", strconv.Itoa(r.VMID)}, segments...)...)
}

// VM reads a VM's config and its pending changes, in one request. It fails with
// [ErrNotFound] only if the VMID is free, and otherwise with [ErrNotVisible].
func (c *Client) VM(ctx context.Context, ref VMRef) (*VM, error) {
	// The config endpoint shows pending changes as if they had been applied.
	rows, err := get[[]struct {
		Key            string
		Value, Pending *text
		Delete         number
	}](ctx, c, ref.route("pending"), nil)
	if err != nil {
		if err = c.vmError(ctx, err, "read", ref); errors.Is(err, ErrForbidden) {
			err = fmt.Errorf("a guest with VMID %d %w: %w", ref.VMID, ErrNotVisible, err)
		}
		return nil, err
	}
	options := VMOptions{}
	var pending []PendingChange
	for _, row := range rows {
		if row.Value != nil {
			options[row.Key] = string(*row.Value)
		}
		if row.Delete != 0 {
			pending = append(pending, PendingChange{Key: row.Key, Delete: true})
		} else if row.Pending != nil {
			pending = append(pending, PendingChange{Key: row.Key, Value: string(*row.Pending)})
		}
	}
	slices.SortFunc(pending, func(a, b PendingChange) int { return compareSlots(a.Key, b.Key) })
	digest := Properties(options).take("digest")
	return newVM(ref, digest, options, pending), nil
}

// CreateOptions are the choices of [Client.CreateVM] that are no part of the config.
type CreateOptions struct {
	// Pool is a resource pool to put the VM in.
	Pool string
}

// CreateVM creates a VM and leaves it stopped. It fails with [ErrExists] if the
// VMID is taken. After [ErrUncertain], read the VMID before trying another.
func (c *Client) CreateVM(ctx context.Context, ref VMRef, spec VMSpec, opts CreateOptions) error {
	options := spec.Options()
	if err := options.check(); err != nil {
		return describe(err, "create %s", ref)
	}
	p := params{"vmid": strconv.Itoa(ref.VMID)}
	p.set("pool", opts.Pool)
	for key, value := range options {
		p.set(key, value)
	}
	r := request{method: http.MethodPost, path: route("nodes", ref.Host, "qemu"), params: p}
	_, err := c.run(ctx, r, ref.Host, options.allocatesOn()...)
	return describe(err, "create %s", ref)
}

// controls travel beside a VM's options but steer the call. Among the options
// they could restore a backup over another VM, or erase a disk.
var controls = []string{
	"archive", "background_delay", "delete", "digest", "force", "live-restore",
	"node", "pool", "revert", "skiplock", "start", "unique", "vmid",
}

func (o VMOptions) check() error {
	var problems []error
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if key == "" {
			problems = append(problems, fmt.Errorf("%q has no slot", o[key]))
		} else if slices.Contains(controls, key) {
			problems = append(problems, fmt.Errorf("%q is not a VM option", key))
		}
	}
	return errors.Join(problems...)
}

// allocatesOn lists the storages on which the options ask for a new disk.
func (o VMOptions) allocatesOn() []string {
	var storages []string
	for _, disk := range newVM(VMRef{}, "", o, nil).Disks {
		if disk.Volume == "" && !disk.CDROM {
			storages = append(storages, disk.Storage)
		}
	}
	return storages
}

// UpdateOptions says what [Client.UpdateVM] changes.
type UpdateOptions struct {
	// Set holds new values. An empty one deletes its option.
	Set    VMOptions
	Delete []string
	// Digest, from [VM.Digest], makes the update fail with [ErrConflict] if the
	// config has changed since it was read.
	Digest string
}

// UpdateVM changes a VM's options and no others, but for one habit of Proxmox:
// setting a CD-ROM drive adds it to the end of the boot order. On a running VM
// some changes are left pending. Deleting a disk's option only detaches it;
// deleting an "unused" slot would erase its volume, and is refused.
func (c *Client) UpdateVM(ctx context.Context, ref VMRef, opts UpdateOptions) error {
	if err := opts.Set.check(); err != nil {
		return describe(err, "update %s", ref)
	}
	p, deletes := params{}, slices.Clone(opts.Delete)
	for key, value := range opts.Set {
		if p.set(key, value); value == "" {
			deletes = append(deletes, key)
		}
	}
	deletes = sortedList(strings.Join(deletes, ","))
	if slot, found := find(deletes, func(key string) bool { return family(key) == "unused" }); found {
		return fmt.Errorf("update %s: deleting %s would erase its volume", ref, slot)
	}
	if p.set("delete", strings.Join(deletes, ",")); len(p) == 0 {
		return nil
	}
	p.set("digest", opts.Digest)
	// POST runs as a task. PUT would hold one of the host's three API workers.
	r := request{method: http.MethodPost, path: ref.route("config"), params: p}
	_, err := c.run(ctx, r, ref.Host, opts.Set.allocatesOn()...)
	return c.vmError(ctx, err, "update", ref)
}

// DetachDisk takes a disk out of a VM and keeps its volume. Read the VM again to
// see that it went: a guest that does not let go leaves the change pending.
func (c *Client) DetachDisk(ctx context.Context, ref VMRef, slot, digest string) error {
	if !diskSlot.MatchString(slot) {
		return fmt.Errorf("detach from %s: %q is not a disk's slot", ref, slot)
	}
	return c.UpdateVM(ctx, ref, UpdateOptions{Delete: []string{slot}, Digest: digest})
}

// ResizeDisk grows a disk to size bytes. Proxmox cannot shrink one.
func (c *Client) ResizeDisk(ctx context.Context, ref VMRef, slot string, size int64) error {
	r := request{method: http.MethodPut, path: ref.route("resize"), params: params{"disk": slot, "size": formatSize(size)}, repeatable: true}
	_, err := c.run(ctx, r, ref.Host)
	return c.vmError(ctx, err, "resize "+slot+" of", ref)
}

// DeleteVM destroys a stopped VM and those disks in its config that it owns (see
// [VolumeID.Owner]), and removes it from backup and HA jobs. Disks that the
// config does not list are never touched, whoever owns them. If one of its own
// cannot be erased, the VM is gone all the same and the error matches [ErrDiskLeft].
func (c *Client) DeleteVM(ctx context.Context, ref VMRef) error {
	r := request{method: http.MethodDelete, path: ref.route(), params: params{"purge": "1", "destroy-unreferenced-disks": "0"}}
	_, err := c.run(ctx, r, ref.Host)
	return c.vmError(ctx, err, "delete", ref)
}
