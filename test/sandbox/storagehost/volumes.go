package storagehost

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
)

// Volume is a disk as Proxmox lists it.
type Volume struct {
	// Name is "vm-9999-pvc-x" on LVM, and "9999/vm-9999-pvc-x.raw" on a directory.
	Name string
	Size int64
}

// Space is the fill of a host's storage, in bytes.
type Space struct{ Total, Used, MetadataTotal, MetadataUsed int64 }

// commands holds the scripts for one format of volume. They read $volume,
// $path and $size. Those that Proxmox has are the ones it runs.
type commands struct{ allocate, activate, resize, free, write, read string }

const (
	writeInPlace = `dd of="$path" bs=1M conv=notrunc,nocreat,fsync status=none`
	readInPlace  = `head -c "$size" "$path"`
	newFile      = `[ ! -e "$path" ] || { echo "disk image '$path' already exists" >&2; exit 1; }; mkdir -p "${path%/*}"; `
	fileExists   = `[ -f "$path" ] || { echo "volume '$volume' does not exist" >&2; exit 1; }`
	freeFile     = `rm -f "$path"; rmdir "${path%/*}" 2>/dev/null || true`
	scratchFile  = `scratch=$(mktemp -p .); trap 'rm "$scratch"' EXIT; `
)

var (
	thinCommands = commands{
		allocate: `lvcreate -aly -V "${size}b" --name "$volume" --thinpool pve/data; lvchange --setautoactivation n "pve/$volume"`,
		activate: `[ -e "$path" ] || lvchange -ay -K "pve/$volume"`,
		resize:   `lvextend -L "${size}b" "$path"`,
		free: `for lv in $(lvs --noheadings -o lv_name pve | grep -E "^ *($volume|snap_${volume}_[a-zA-Z][a-zA-Z0-9_-]+) *$"); do
			lvremove -f "pve/$lv"; done`,
		write: writeInPlace,
		read:  readInPlace,
	}
	rawCommands = commands{
		allocate: newFile + `truncate -s "$size" "$path"`,
		activate: fileExists,
		resize:   `truncate -s ">$size" "$path"`,
		free:     freeFile,
		write:    writeInPlace,
		read:     readInPlace,
	}
	qcow2Commands = commands{
		allocate: newFile + `qemu-img create -q -f qcow2 "$path" "$size"`,
		activate: fileExists,
		resize:   `qemu-img resize -q -f qcow2 "$path" "$size"`,
		free:     freeFile,
		write:    scratchFile + `cat >"$scratch"; qemu-io -f qcow2 -c "write -q -s $scratch 0 $(stat -c %s "$scratch")" "$path"`,
		read:     scratchFile + `qemu-img convert -f qcow2 -O raw "$path" "$scratch"; head -c "$size" "$scratch"`,
	}
)

var volumeName = regexp.MustCompile(`^([0-9]+/)?\w[\w.+-]*$`)

// script returns a volume's commands, and the assignments that they need.
func (h *Hosts) script(volume string, size int64) (commands, string, error) {
	if !volumeName.MatchString(volume) {
		return commands{}, "", fmt.Errorf("%q is not the name of a volume", volume)
	}
	c, dir := rawCommands, `"$PWD"/storage/images`
	if h.kind == LVMThin {
		c, dir = thinCommands, "/dev/pve"
	} else if strings.HasSuffix(volume, ".qcow2") {
		c = qcow2Commands
	}
	return c, fmt.Sprintf("volume=%s path=%s/%[1]s size=%[3]d\n", volume, dir, size), nil
}

func (h *Hosts) onVolume(ctx context.Context, host, volume string, size int64, stdin io.Reader, pick func(commands) string) ([]byte, error) {
	c, assignments, err := h.script(volume, size)
	if err != nil {
		return nil, err
	}
	return h.Run(ctx, host, assignments+pick(c), stdin)
}

// Allocate creates an empty volume.
func (h *Hosts) Allocate(ctx context.Context, host, volume string, size int64) error {
	_, err := h.onVolume(ctx, host, volume, size, nil, func(c commands) string { return c.allocate })
	return err
}

// Resize grows a volume to size.
func (h *Hosts) Resize(ctx context.Context, host, volume string, size int64) error {
	_, err := h.onVolume(ctx, host, volume, size, nil, func(c commands) string { return c.activate + "\n" + c.resize })
	return err
}

// Free deletes a volume, with the snapshots that Proxmox made of it.
func (h *Hosts) Free(ctx context.Context, host, volume string) error {
	_, err := h.onVolume(ctx, host, volume, 0, nil, func(c commands) string { return c.free })
	return err
}

// Wipe deletes every volume and snapshot of every host, as a new disk would.
func (h *Hosts) Wipe(ctx context.Context) (err error) {
	script := `find storage/images -mindepth 1 -delete`
	if h.kind == LVMThin {
		script = `lvremove -f -S pool_lv=data pve`
	}
	for host := range h.hosts {
		_, failure := h.Run(ctx, host, script, nil)
		err = errors.Join(err, failure)
	}
	return err
}

// Write copies data to the start of a volume, and flushes it. It waits while
// writes to the volume are blocked.
func (h *Hosts) Write(ctx context.Context, host, volume string, data io.Reader) error {
	_, err := h.onVolume(ctx, host, volume, 0, data, func(c commands) string {
		return "exec 8>>" + writeLock(volume) + "; flock -s 8\n" + c.activate + "\n" + c.write
	})
	return err
}

// BlockWrites waits for the running writes to some volumes, and keeps new ones
// waiting until unblock is called, as QEMU does for a VM that it pauses.
func (h *Hosts) BlockWrites(ctx context.Context, host string, volumes ...string) (unblock func() error, err error) {
	m, err := h.machine(host)
	if err != nil {
		return nil, err
	}
	script := "exec"
	for _, volume := range volumes {
		if !volumeName.MatchString(volume) {
			return nil, fmt.Errorf("%q is not the name of a volume", volume)
		}
		script += " flock " + writeLock(volume)
	}
	return m.hold(ctx, script+" sh -c 'echo blocked; exec cat'")
}

// writeLock names a file in the home directory.
func writeLock(volume string) string { return "writes." + path.Base(volume) }

// Read returns the first n bytes of a volume, or all of a shorter one.
func (h *Hosts) Read(ctx context.Context, host, volume string, n int64) ([]byte, error) {
	return h.onVolume(ctx, host, volume, n, nil, func(c commands) string { return c.activate + "\n" + c.read })
}

// List returns what Proxmox would take for disks, by its own rules.
func (h *Hosts) List(ctx context.Context, host string) ([]Volume, error) {
	script := `cd storage/images
		for file in [0-9][0-9]*/*.raw [0-9][0-9]*/*.qcow2 [0-9][0-9]*/*.vmdk; do
			[ -f "$file" ] || continue
			case $file in
			*.raw) stat -c '%n %s' "$file" || true ;;
			*) qemu-img info -U "$file" | sed -n "s|^virtual size.*(\([0-9]*\) bytes)|$file \1|p" ;;
			esac
		done`
	if h.kind == LVMThin {
		script = `lvs --noheadings --units b --nosuffix -o lv_name,lv_size -S 'pool_lv=data && lv_name=~"^(vm|base)-[0-9]+-"' pve`
	}
	out, err := h.Run(ctx, host, script, nil)
	if err != nil {
		return nil, err
	}
	var volumes []Volume
	for line := range strings.Lines(string(out)) {
		var v Volume
		if _, err := fmt.Sscan(line, &v.Name, &v.Size); err != nil {
			return nil, fmt.Errorf("listing volumes on %s: line %q: %w", host, line, err)
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}

// Space reports how full a host's storage is.
func (h *Hosts) Space(ctx context.Context, host string) (Space, error) {
	script := `stat -f -c '%S %b %a' storage | { read -r block all free; echo $((block * all)) $((100 - 100 * free / all)) 0 0; }`
	if h.kind == LVMThin {
		script = `lvs --noheadings --units b --nosuffix -o lv_size,data_percent,lv_metadata_size,metadata_percent pve/data`
	}
	out, err := h.Run(ctx, host, script, nil)
	if err != nil {
		return Space{}, err
	}
	var s Space
	var data, metadata float64
	if _, err := fmt.Sscan(string(out), &s.Total, &data, &s.MetadataTotal, &metadata); err != nil {
		return Space{}, fmt.Errorf("reading the free space on %s from %q: %w", host, out, err)
	}
	s.Used, s.MetadataUsed = int64(float64(s.Total)*data/100), int64(float64(s.MetadataTotal)*metadata/100)
	return s, nil
}

// release closes a held volume, and returns once the host has closed it.
type release func() error

// Hold activates a volume and keeps it open on the host, as a running VM
// does, until Release or Close. Holding a held volume does nothing.
func (h *Hosts) Hold(ctx context.Context, host, volume string) error {
	m, err := h.machine(host)
	if err != nil {
		return err
	}
	c, assignments, err := h.script(volume, 0)
	if err != nil {
		return err
	}
	m.holding.Lock()
	defer m.holding.Unlock()
	if m.held[volume] != nil {
		return nil
	}
	// The holder reads its standard input, so it ends with the connection.
	end, err := m.hold(ctx, "set -e\n"+assignments+c.activate+"\n"+`exec 3<>"$path"; echo held; exec cat`)
	if err != nil {
		return fmt.Errorf("opening %s on %s: %w", volume, host, err)
	}
	if m.held == nil {
		m.held = map[string]release{}
	}
	m.held[volume] = end
	return nil
}

func (m *machine) hold(ctx context.Context, script string) (release, error) {
	session, err := m.session()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = session.Close() })()
	var stderr bytes.Buffer
	session.Stderr = &stderr
	stdin, inErr := session.StdinPipe()
	stdout, outErr := session.StdoutPipe()
	if err := errors.Join(inErr, outErr, session.Start(script)); err != nil {
		return nil, errors.Join(err, session.Close())
	}
	end := func() error {
		defer session.Close()
		_ = stdin.Close() // Wait says how the holder ended.
		return session.Wait()
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		err = errors.Join(end(), ctx.Err())
		return nil, fmt.Errorf("%s (%w)", strings.TrimSpace(stderr.String()), err)
	}
	return end, nil
}

// Release closes a volume that Hold opened, if it did.
func (h *Hosts) Release(_ context.Context, host, volume string) error {
	m, err := h.machine(host)
	if err != nil {
		return err
	}
	m.holding.Lock()
	defer m.holding.Unlock()
	end := m.held[volume]
	if end == nil {
		return nil
	}
	delete(m.held, volume)
	if err := end(); err != nil {
		return fmt.Errorf("closing %s on %s: %w", volume, host, err)
	}
	return nil
}
