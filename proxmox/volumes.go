package proxmox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
)

// VolumeID names a disk or a file as storage:name, such as
// "local-lvm:vm-100-disk-0" or "local:iso/talos.iso".
type VolumeID string

// ISOVolume returns the ID of an ISO image on a storage.
func ISOVolume(storage, filename string) VolumeID {
	return VolumeID(storage + ":iso/" + filename)
}

// Storage returns the volume's storage. It is empty for what a drive can hold
// that is no volume: "none", "cdrom" or a device's path.
func (id VolumeID) Storage() string {
	storage, _, found := strings.Cut(string(id), ":")
	if !found || strings.HasPrefix(storage, "/") {
		return ""
	}
	return storage
}

// Name returns the volume's name on its storage.
func (id VolumeID) Name() string { return strings.TrimPrefix(string(id), id.Storage()+":") }

var (
	ownerByName      = regexp.MustCompile(`^(?:vm|base|subvol|basevol)-(\d+)-`)
	ownerByDirectory = regexp.MustCompile(`(?:^|/)(\d+)/[^/]+$`)
	isoName          = regexp.MustCompile(`^[\w.-]+\.(?i:iso|img)$`)
)

// Owner returns the VMID with which Proxmox would destroy the volume, or 0.
func (id VolumeID) Owner() int {
	name := id.Name()
	if id.Storage() == "" || strings.HasPrefix(name, "iso/") {
		return 0
	}
	m := ownerByDirectory.FindStringSubmatch(name)
	if m == nil {
		m = ownerByName.FindStringSubmatch(path.Base(name))
	}
	if m == nil {
		return 0
	}
	return parseCount(m[1], 0)
}

// Volume is a disk or a file on a storage.
type Volume struct {
	ID      VolumeID
	Content string
	Format  string
	Size    int64
	// Owner is a VMID, which need not exist. It is 0 for an ISO.
	Owner   int
	Created time.Time
}

// Volumes lists by ID one kind of content on a storage, or with "" every kind.
// Proxmox leaves a disk out unless the token has Datastore.Allocate on the
// storage, or Datastore.Audit on it and VM.Config.Disk on the disk's owner.
func (c *Client) Volumes(ctx context.Context, host, storage, content string) ([]Volume, error) {
	type row struct {
		VolID             VolumeID
		Content, Format   string
		Size, VMID, CTime number
	}
	p := params{}
	p.set("content", content)
	rows, err := get[[]row](ctx, c, route("nodes", host, "storage", storage, "content"), p)
	if err != nil {
		return nil, describe(err, "list storage %s on %s", storage, host)
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.VolID, b.VolID) })
	return convert(rows, func(r row) Volume {
		return Volume{ID: r.VolID, Content: r.Content, Format: r.Format, Size: int64(r.Size), Owner: int(r.VMID), Created: r.CTime.time()}
	}), nil
}

// DownloadOptions says what [Client.DownloadISO] fetches.
type DownloadOptions struct {
	URL      string
	Filename string
	// SHA256, in hex, is checked if given, also against a file that is there already.
	SHA256 string
	// Insecure has the host accept any certificate from the URL.
	Insecure bool
}

// DownloadISO has a host fetch an ISO image. A file of that name that is there
// already is kept and counts as success, so name files for what they hold.
func (c *Client) DownloadISO(ctx context.Context, host, storage string, opts DownloadOptions) (VolumeID, error) {
	p := params{"content": ContentISO, "url": opts.URL, "filename": opts.Filename}
	if opts.SHA256 != "" {
		p["checksum-algorithm"], p["checksum"] = "sha256", opts.SHA256
	}
	if opts.Insecure {
		p["verify-certificates"] = "0"
	}
	r := request{method: http.MethodPost, path: route("nodes", host, "storage", storage, "download-url"), params: p}
	id, err := c.putISO(ctx, r, host, storage, opts.Filename)
	return id, describe(err, "download %s to storage %s on %s", opts.Filename, storage, host)
}

// UploadISO stores a small ISO image, replacing any of that name.
func (c *Client) UploadISO(ctx context.Context, host, storage, filename string, data []byte) (VolumeID, error) {
	sum := sha256.Sum256(data)
	r := request{
		method: http.MethodPost, path: route("nodes", host, "storage", storage, "upload"),
		params: params{"content": ContentISO, "checksum-algorithm": "sha256", "checksum": hex.EncodeToString(sum[:])},
		upload: &upload{name: filename, data: data},
	}
	id, err := c.putISO(ctx, r, host, storage, filename)
	return id, describe(err, "upload %s to storage %s on %s", filename, storage, host)
}

func (c *Client) putISO(ctx context.Context, r request, host, storage, filename string) (VolumeID, error) {
	// Proxmox would store any other name under a different one, and not say which.
	if !isoName.MatchString(filename) {
		return "", fmt.Errorf("the name must end in .iso or .img, and hold only letters, digits and %q", "._-")
	}
	r.repeatable = true
	if _, err := c.run(ctx, r, host, storage); except(err, errFileExists) != nil {
		return "", err
	}
	return ISOVolume(storage, filename), nil
}

// DeleteVolume erases a volume, even one that a VM uses: Proxmox does not check.
// It needs Datastore.Allocate on the storage.
func (c *Client) DeleteVolume(ctx context.Context, host string, id VolumeID) error {
	if id.Storage() == "" {
		return fmt.Errorf("%q is not a volume ID, which looks like storage:name", id)
	}
	r := request{method: http.MethodDelete, path: route("nodes", host, "storage", id.Storage(), "content", string(id))}
	_, err := c.run(ctx, r, host, id.Storage())
	return describe(err, "delete %s on %s", id, host)
}
