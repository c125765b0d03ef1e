package proxmoxtest

import (
	"fmt"
	"maps"
	"sync"
)

// Backend keeps the VM disks of one storage, such as in real files or LVM. It is
// called from many goroutines. The host is "" on shared storage. The name is that
// in a volume's ID: "vm-100-disk-0", or "100/vm-100-disk-0.raw" among files.
type Backend interface {
	// Allocate fails if the name is taken.
	Allocate(host, name string, size int64) error
	Resize(host, name string, size int64) error
	Free(host, name string) error
	// List returns sizes by name. Names that Proxmox would not list are ignored.
	List(host string) (map[string]int64, error)
	// Attach is called when the first running VM opens a disk, and Detach when the
	// last one has closed it.
	Attach(host, name string) error
	Detach(host, name string) error
	Space(host string) (Space, error)
}

// Space is how full a storage is. Only thin pools have metadata.
type Space struct {
	Total, Used                 int64
	MetadataTotal, MetadataUsed int64
}

// memoryBackend keeps only names and sizes, and counts each disk as full.
type memoryBackend struct {
	size int64

	mu    sync.Mutex
	disks map[string]map[string]int64
}

func (m *memoryBackend) Allocate(host, name string, size int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, taken := m.disks[host][name]; taken {
		return fmt.Errorf("volume '%s' already exists", name)
	}
	if m.disks[host] == nil {
		m.disks[host] = map[string]int64{}
	}
	m.disks[host][name] = size
	return nil
}

func (m *memoryBackend) change(host, name string, f func(disks map[string]int64)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, ok := m.disks[host][name]; !ok {
		return fmt.Errorf("volume '%s' does not exist", name)
	}
	f(m.disks[host])
	return nil
}

func (m *memoryBackend) Resize(host, name string, size int64) error {
	return m.change(host, name, func(disks map[string]int64) { disks[name] = size })
}

func (m *memoryBackend) Free(host, name string) error {
	return m.change(host, name, func(disks map[string]int64) { delete(disks, name) })
}

func (m *memoryBackend) Attach(host, name string) error {
	return m.change(host, name, func(map[string]int64) {})
}

func (m *memoryBackend) Detach(string, string) error { return nil }

func (m *memoryBackend) List(host string) (map[string]int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.disks[host]), nil
}

func (m *memoryBackend) Space(host string) (Space, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	space := Space{Total: m.size, MetadataTotal: gibibyte, MetadataUsed: 16 * mebibyte}
	for _, size := range m.disks[host] {
		space.Used = min(space.Used+size, m.size)
	}
	return space, nil
}
