package proxmoxtest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Storage is a Proxmox storage. Only its name is needed: by default it is a
// 1 TiB LVM thin pool, pve/data, on every host.
type Storage struct {
	Name string
	// Type is Proxmox's, such as "lvmthin", "zfspool", "rbd", "dir" or "nfs".
	Type string
	// Content is by default "images" and "rootdir", and among files "iso" too.
	Content []string
	// Hosts is empty for all.
	Hosts []string
	// Shared is implied by types such as "rbd" and "nfs".
	Shared bool
	Size   int64

	VolumeGroup string
	ThinPool    string
	Pool        string
	Path        string
	// Settings are further keys of its config, such as "monhost".
	Settings map[string]string

	// Backend keeps its disks. By default they are only names and sizes.
	Backend Backend
}

type storage struct {
	Storage
	// files and open are by place and name, space by place.
	files map[[2]string]file
	open  map[[2]string]int
	space map[string]Space
}

// file is an ISO image, with the URL that it was downloaded from, if it was.
type file struct {
	data []byte
	url  string
}

func newStorage(config Storage) *storage {
	st := &storage{Storage: config, files: map[[2]string]file{}, open: map[[2]string]int{}, space: map[string]Space{}}
	st.Type, st.Size = cmp.Or(st.Type, "lvmthin"), cmp.Or(st.Size, 1024*gibibyte)
	st.Shared = st.Shared || slices.Contains([]string{"cephfs", "cifs", "glusterfs", "nfs", "rbd"}, st.Type)
	content := []string{"images", "rootdir"}
	switch {
	case st.Type == "lvmthin":
		st.VolumeGroup, st.ThinPool = cmp.Or(st.VolumeGroup, "pve"), cmp.Or(st.ThinPool, "data")
	case st.Type == "lvm":
		st.VolumeGroup = cmp.Or(st.VolumeGroup, "pve")
	case st.holdsFiles():
		st.Path, content = cmp.Or(st.Path, "/mnt/pve/"+st.Name), append(content, "iso")
	default:
		st.Pool = cmp.Or(st.Pool, st.Name)
	}
	if st.Content == nil {
		st.Content = content
	}
	if st.Backend == nil {
		st.Backend = &memoryBackend{size: st.Size, disks: map[string]map[string]int64{}}
	}
	return st
}

func (st *storage) holdsFiles() bool {
	return slices.Contains([]string{"btrfs", "cephfs", "cifs", "dir", "glusterfs", "nfs"}, st.Type)
}

func (st *storage) holds(content string) bool { return slices.Contains(st.Content, content) }

func (st *storage) isOn(host string) bool {
	return len(st.Hosts) == 0 || slices.Contains(st.Hosts, host)
}

// place is where the volumes are that a host sees.
func (st *storage) place(host string) string {
	if st.Shared {
		return ""
	}
	return host
}

func (s *Simulator) storage(name string) *storage {
	for _, st := range s.storages {
		if st.Name == name {
			return st
		}
	}
	return nil
}

func (s *Simulator) storageOn(host, name string) (*storage, error) {
	st := s.storage(name)
	if st == nil {
		return nil, fmt.Errorf("storage '%s' does not exist", name)
	}
	if host != "" && !st.isOn(host) {
		return nil, fmt.Errorf("storage '%s' is not available on node '%s'", name, host)
	}
	return st, nil
}

// volume is a disk or a file as one host finds it.
type volume struct {
	storage *storage
	place   string
	name    string
}

var (
	blockName = regexp.MustCompile(`^(?:vm|base|subvol|basevol)-(\d+)-\S+$`)
	fileName  = regexp.MustCompile(`^(\d+)/[^/\s]+\.(?:raw|qcow2|vmdk)$`)
)

func (s *Simulator) volume(host, id string) (volume, error) {
	storageName, name, ok := strings.Cut(id, ":")
	if !ok {
		return volume{}, fmt.Errorf("unable to parse volume ID '%s'", id)
	}
	st, err := s.storageOn(host, storageName)
	if err != nil {
		return volume{}, err
	}
	v := volume{st, st.place(host), name}
	if v.owner() == 0 && !v.isISO() {
		return volume{}, fmt.Errorf("unable to parse %s volume name '%s'", st.Type, name)
	}
	return v, nil
}

func (v volume) id() string     { return v.storage.Name + ":" + v.name }
func (v volume) key() [2]string { return [2]string{v.place, v.name} }
func (v volume) isISO() bool    { return v.storage.holdsFiles() && strings.HasPrefix(v.name, "iso/") }

// owner is 0 for what Proxmox does not take for a disk.
func (v volume) owner() int {
	pattern := blockName
	if v.storage.holdsFiles() {
		pattern = fileName
	}
	if m := pattern.FindStringSubmatch(v.name); m != nil {
		return atoi(m[1], 0)
	}
	return 0
}

// disks returns the sizes of the disks that a host lists on a storage, by name.
func (s *Simulator) disks(st *storage, place string) (sizes map[string]int64, err error) {
	err = s.unlocked(func() (err error) { sizes, err = st.Backend.List(place); return err })
	sizes = maps.Clone(sizes)
	maps.DeleteFunc(sizes, func(name string, _ int64) bool { return volume{st, place, name}.owner() == 0 })
	return sizes, err
}

func (s *Simulator) sizeOf(v volume) (int64, error) {
	if f, ok := v.storage.files[v.key()]; ok {
		return int64(len(f.data)), nil
	}
	if !v.isISO() {
		sizes, err := s.disks(v.storage, v.place)
		if size, ok := sizes[v.name]; ok || err != nil {
			return size, err
		}
	}
	return 0, fmt.Errorf("volume '%s' does not exist", v.id())
}

func (s *Simulator) allocate(v volume, size int64) error {
	return s.unlocked(func() error { return v.storage.Backend.Allocate(v.place, v.name, size) })
}

func (s *Simulator) free(v volume) error {
	if v.isISO() {
		delete(v.storage.files, v.key())
		return nil
	}
	return s.unlocked(func() error { return v.storage.Backend.Free(v.place, v.name) })
}

func (s *Simulator) spaceOf(host string, st *storage) (space Space, err error) {
	if space, ok := st.space[st.place(host)]; ok {
		return space, nil
	}
	err = s.unlocked(func() (err error) { space, err = st.Backend.Space(st.place(host)); return err })
	return space, err
}

func (st *storage) settings() object {
	row := object{"storage": st.Name, "type": st.Type, "content": strings.Join(st.Content, ",")}
	setIf(row, "nodes", strings.Join(st.Hosts, ","))
	setIf(row, "shared", flag(st.Shared))
	setIf(row, "vgname", st.VolumeGroup)
	setIf(row, "thinpool", st.ThinPool)
	setIf(row, "pool", st.Pool)
	setIf(row, "path", st.Path)
	for key, value := range st.Settings {
		row[key] = value
	}
	return row
}

func (c *call) sees(st *storage) bool {
	return c.may("/storage/"+st.Name, "Datastore.Audit", "Datastore.AllocateSpace")
}

func (s *Simulator) listStorages(c *call) (any, error) {
	rows := []object{}
	for _, st := range s.storages {
		if c.sees(st) && cmp.Or(c.params["type"], st.Type) == st.Type {
			rows = append(rows, st.settings())
		}
	}
	return rows, nil
}

func (s *Simulator) listHostStorages(c *call) (any, error) {
	rows := []object{}
	for _, st := range s.storages {
		switch content := c.params["content"]; {
		case !c.sees(st), cmp.Or(c.params["storage"], st.Name) != st.Name,
			content != "" && !slices.ContainsFunc(splitList(content), st.holds),
			c.isSet("enabled") && !st.isOn(c.host.Name):
		default:
			rows = append(rows, with(s.storageStatus(c.host.Name, st), "storage", st.Name))
		}
	}
	return rows, nil
}

func (s *Simulator) storageStatus(host string, st *storage) object {
	var space Space
	active := st.isOn(host)
	if active {
		var err error
		space, err = s.spaceOf(host, st)
		active = err == nil
	}
	return object{
		"type": st.Type, "content": strings.Join(st.Content, ","), "shared": flag(st.Shared),
		"enabled": flag(st.isOn(host)), "active": flag(active),
		"total": space.Total, "used": space.Used, "avail": space.Total - space.Used,
	}
}

func (s *Simulator) listThinPools(c *call) (any, error) {
	rows := []object{}
	for _, st := range s.storages {
		if st.Type != "lvmthin" || !st.isOn(c.host.Name) {
			continue
		}
		space, err := s.spaceOf(c.host.Name, st)
		if err != nil {
			return nil, err
		}
		rows = append(rows, object{
			"vg": st.VolumeGroup, "lv": st.ThinPool, "lv_size": space.Total, "used": space.Used,
			"metadata_size": space.MetadataTotal, "metadata_used": space.MetadataUsed,
		})
	}
	return rows, nil
}
