package proxmoxtest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rootOnly stands for the privilege of options that only root's password may set.
const rootOnly = ""

// optionPrivileges is by key, or by the name of a family of numbered keys and "#".
var optionPrivileges = func() map[string]string {
	byKey := map[string]string{}
	for privilege, keys := range map[string]string{
		"VM.Config.CPU":       "cores cpu cpulimit cpuunits numa numa# smp sockets vcpus",
		"VM.Config.Memory":    "allow-ksm balloon memory shares",
		"VM.Config.HWType":    "acpi audio0 hostpci# hotplug kvm machine rng0 scsihw serial# smbios1 tablet usb# vga virtiofs# watchdog",
		"VM.Config.Options":   "agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot ostype protection reboot startdate startup tags tdf template",
		"VM.Config.Disk":      "boot bootdisk efidisk0 ide# sata# scsi# tpmstate0 unused# virtio# vmstatestorage",
		"VM.Config.Network":   "net#",
		"VM.Config.Cloudinit": "cicustom cipassword citype ciupgrade ciuser ipconfig# nameserver searchdomain sshkeys",
		"VM.PowerMgmt":        "freeze",
		rootOnly:              "affinity arch args hookscript hugepages ivshmem keephugepages lock parallel# spice_enhancements vmgenid",
	} {
		for key := range strings.FieldsSeq(keys) {
			byKey[key] = privilege
		}
	}
	return byKey
}()

func optionPrivilege(key string) (privilege string, known bool) {
	if privilege, known = optionPrivileges[key]; known || family(key) == key {
		return privilege, known
	}
	privilege, known = optionPrivileges[family(key)+"#"]
	slots := map[string]int{"ide": 4, "sata": 6, "scsi": 31, "virtio": 16, "net": 32, "serial": 4}
	return privilege, known && atoi(key[len(family(key)):], 0) < cmp.Or(slots[family(key)], 256)
}

func family(key string) string { return strings.TrimRight(key, "0123456789") }

func isDrive(key string) bool {
	return key != family(key) && slices.Contains([]string{"efidisk", "ide", "sata", "scsi", "tpmstate", "unused", "virtio"}, family(key))
}

func isNIC(key string) bool { return family(key) == "net" }

// needOption makes the checks for setting an option, or for deleting one that has
// the value.
func (c *call) needOption(key, value string) error {
	privilege, _ := optionPrivilege(key)
	d := parseDevice(value)
	switch kind := family(key); {
	case privilege == rootOnly:
		return fmt.Errorf("only root can set '%s' config", key)
	case kind == "serial" && value != "socket", (kind == "usb" || kind == "hostpci") && d.rest["mapping"] == "" && value != "spice":
		return fmt.Errorf("only root can set '%s' config for real devices", key)
	case kind == "usb" && value != "spice", kind == "hostpci":
		return cmp.Or(c.need("/mapping/"+mappingKind(key)+"/"+d.rest["mapping"], "Mapping.Use"), c.needOnVM(privilege))
	case key == "startup":
		return cmp.Or(c.needOnVM(privilege), c.need("/", "Sys.Modify"))
	case privilege == "VM.Config.Cloudinit":
		return c.needOnVM(privilege, "VM.Config.Network")
	case isDrive(key) && d.isCDROM():
		return c.needOnVM("VM.Config.CDROM")
	case isNIC(key) && d.rest["bridge"] != "":
		return cmp.Or(c.needOnVM(privilege), c.need(strings.TrimSuffix(bridgePath(d.rest["bridge"])+"/"+d.rest["tag"], "/"), "SDN.Use"))
	}
	return c.needOnVM(privilege)
}

// needOptions checks all the options of a request, and returns them.
func (c *call) needOptions(create bool) (map[string]string, error) {
	if _, given := c.params["skiplock"]; given {
		return nil, badParam("skiplock", "Only root may use this option.")
	}
	options := map[string]string{}
	for _, key := range sortedKeys(c.params) {
		if _, known := optionPrivilege(key); !known {
			continue
		}
		options[key] = c.params[key]
		err := c.needDrive(key, parseDevice(options[key]))
		// The drives of a new VM need rights on their storage alone.
		if !create || !isDrive(key) {
			err = cmp.Or(c.needOption(key, options[key]), err)
		}
		if err != nil {
			return nil, err
		}
	}
	return options, nil
}

// needDrive checks the caller's access to the storage behind a drive.
func (c *call) needDrive(key string, d device) error {
	if !isDrive(key) || d.first == "none" {
		return nil
	}
	if !strings.Contains(d.first, ":") || strings.HasPrefix(d.first, "/") {
		return &refusal{status: 500, message: "Only root can pass arbitrary filesystem paths."}
	}
	storageName, _, isNew := d.allocation()
	if name, asked := strings.CutSuffix(d.first, ":cloudinit"); asked {
		storageName, isNew = name, true
	}
	if !isNew {
		v, err := c.sim.volume(c.host.Name, d.first)
		if err != nil {
			return err
		}
		return c.needVolume(v)
	}
	st, err := c.sim.storageOn(c.host.Name, storageName)
	if err = cmp.Or(c.need("/storage/"+storageName, "Datastore.AllocateSpace"), err); err == nil && !st.holds("images") {
		return badParam("storage", "storage '%s' does not support vm images", storageName)
	}
	return err
}

// device is the value of a drive or a card: its volume or model, and the rest.
type device struct {
	first string
	rest  map[string]string
}

func parseDevice(value string) device {
	d := device{rest: map[string]string{}}
	for part := range strings.SplitSeq(value, ",") {
		switch key, v, keyed := strings.Cut(part, "="); {
		case part == "":
		case !keyed:
			d.first = part
		case key == "file" || key == "volume" || key == "model":
			d.first = v
		case slices.Contains(nicModels, key):
			d.first, d.rest["macaddr"] = key, v
		default:
			d.rest[key] = v
		}
	}
	return d
}

func (d device) String() string {
	parts := []string{d.first}
	for _, key := range sortedKeys(d.rest) {
		if key == "macaddr" {
			parts[0] += "=" + d.rest[key]
		} else {
			parts = append(parts, key+"="+d.rest[key])
		}
	}
	return strings.Join(parts, ",")
}

func (d device) isCDROM() bool { return d.rest["media"] == "cdrom" }

var newDisk = regexp.MustCompile(`^([^/:\s]+):(\d+(?:\.\d+)?)$`)

// allocation reads "storage:GiB", which asks for a new disk.
func (d device) allocation() (storage string, size int64, ok bool) {
	m := newDisk.FindStringSubmatch(d.first)
	if m == nil || d.isCDROM() {
		return "", 0, false
	}
	return m[1], parseSize(m[2] + "G"), true
}

var nicModels = []string{"e1000", "e1000e", "rtl8139", "virtio", "vmxnet3"}

func hasNICModel(value string) bool { return slices.Contains(nicModels, parseDevice(value).first) }

const sizeUnits = "KMGT"

// parseSize returns 0 for what is no size.
func parseSize(s string) int64 {
	digits := strings.TrimRight(s, sizeUnits)
	n, _ := strconv.ParseFloat(digits, 64)
	if unit := s[len(digits):]; unit != "" {
		n *= float64(int64(1) << (10 * (strings.Index(sizeUnits, unit) + 1)))
	}
	return int64(n)
}

func formatSize(size int64) string {
	for i := len(sizeUnits); i > 0; i-- {
		if unit := int64(1) << (10 * i); size >= unit && size%unit == 0 {
			return fmt.Sprintf("%d%c", size/unit, sizeUnits[i-1])
		}
	}
	return strconv.FormatInt(size, 10)
}

// rewrite returns a value as Proxmox stores it, and allocates the disk that it
// asks for, if it does.
func (s *Simulator) rewrite(g *guest, key, value string) (stored string, allocated []volume, err error) {
	switch d := parseDevice(value); {
	case key == "description":
		return strings.TrimRight(value, " \t\r\n"), nil, nil
	case key == "cpuunits":
		return strconv.Itoa(min(atoi(value, 0), 10000)), nil, nil
	case key == "tags":
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(splitList(strings.ToLower(value))))), ";"), nil, nil
	case isNIC(key) && !g.container:
		var random [3]byte
		_, _ = rand.Read(random[:]) // It never fails.
		d.rest["macaddr"] = cmp.Or(d.rest["macaddr"], fmt.Sprintf("BC:24:11:%02X:%02X:%02X", random[0], random[1], random[2]))
		return d.String(), nil, nil
	case isDrive(key) && d.first != "none" && family(key) != "unused":
		return s.rewriteDrive(g, d)
	}
	return value, nil, nil
}

func (s *Simulator) rewriteDrive(g *guest, d device) (stored string, allocated []volume, err error) {
	storageName, size, isNew := d.allocation()
	var v volume
	if name, asked := strings.CutSuffix(d.first, ":cloudinit"); asked {
		if v, err = s.nextDisk(g, name, "raw"); err == nil {
			if v.name, size = fmt.Sprintf("vm-%d-cloudinit", g.vmid), 4<<20; v.storage.holdsFiles() {
				v.name = fmt.Sprintf("%d/%s.qcow2", g.vmid, v.name)
			}
			err = s.allocate(v, size)
		}
		allocated, d.rest["media"] = []volume{v}, "cdrom"
	} else if isNew {
		if v, err = s.nextDisk(g, storageName, cmp.Or(d.rest["format"], "raw")); err == nil {
			err = s.allocate(v, size)
		}
		allocated = []volume{v}
		delete(d.rest, "format")
	} else if v, err = s.volume(g.host.Name, d.first); err == nil {
		size, err = s.sizeOf(v)
	}
	if err != nil {
		return "", nil, err
	}
	d.first, d.rest["size"] = v.id(), formatSize(size)
	return d.String(), allocated, nil
}

func (s *Simulator) nextDisk(g *guest, storageName, format string) (volume, error) {
	st, err := s.storageOn(g.host.Name, storageName)
	if err != nil {
		return volume{}, err
	}
	if format != "raw" && !st.holdsFiles() {
		return volume{}, fmt.Errorf("unsupported format '%s'", format)
	}
	v := volume{storage: st, place: st.place(g.host.Name)}
	taken, err := s.disks(st, v.place)
	for n := 0; ; n++ {
		if v.name = fmt.Sprintf("vm-%d-disk-%d", g.vmid, n); st.holdsFiles() {
			v.name = fmt.Sprintf("%d/%s.%s", g.vmid, v.name, format)
		}
		if _, used := taken[v.name]; !used {
			return v, err
		}
	}
}
