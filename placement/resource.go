package placement

import (
	"maps"
	"math"
	"strconv"

	"github.com/kubepve/kubepve/internal/words"
)

// A resource is memory, CPU, one storage or one kind of device.
type resource struct {
	isCPU           bool
	storage, device string
}

var (
	memory = resource{}
	cpu    = resource{isCPU: true}
)

func (r Resources) resources() []resource {
	all := []resource{memory, cpu}
	for _, name := range sortedKeys(r.Storage) {
		all = append(all, resource{storage: name})
	}
	for _, name := range sortedKeys(r.Devices) {
		all = append(all, resource{device: name})
	}
	return all
}

func (r resource) of(in Resources) int64 {
	switch r {
	case cpu:
		return int64(in.CPU)
	case memory:
		return in.Memory
	}
	if r.device != "" {
		return int64(in.Devices[r.device])
	}
	return in.Storage[r.storage]
}

func (r resource) added(to Resources, n int64) Resources {
	switch {
	case r == cpu:
		to.CPU += int(n)
	case r == memory:
		to.Memory += n
	case r.device != "":
		devices := map[string]int{}
		maps.Copy(devices, to.Devices)
		devices[r.device] += int(n)
		to.Devices = devices
	default:
		storage := map[string]int64{}
		maps.Copy(storage, to.Storage)
		storage[r.storage] += n
		to.Storage = storage
	}
	return to
}

func (r resource) String() string {
	switch r {
	case cpu:
		return "cpu"
	case memory:
		return "memory"
	}
	if r.device != "" {
		return "device " + r.device
	}
	return "storage " + r.storage
}

// figure formats an amount without saying of what: "4 GiB", "4".
func (r resource) figure(n int64) string {
	if r == cpu || r.device != "" {
		return strconv.FormatInt(n, 10)
	}
	return words.Size(n)
}

// amount formats an amount in full: "4 GiB of memory", "4 vCPUs", "4 GiB of local-lvm".
func (r resource) amount(n int64) string {
	switch r {
	case cpu:
		return plural(n, "vCPU")
	case memory:
		return words.Size(n) + " of memory"
	}
	if r.device != "" {
		return plural(n, r.device+" device")
	}
	return words.Size(n) + " of " + r.storage
}

// counts says whether a resource limits anything.
func (p Problem) counts(r resource) bool { return r != cpu || !math.IsInf(p.CPUOvercommit, 1) }

// vCPUs returns what so many CPUs may carry. The ratio is taken in millionths,
// so that 100 times 1.15 is 115.
func (p Problem) vCPUs(cpus int) int64 {
	if p.CPUOvercommit == 0 || !p.counts(cpu) {
		return int64(cpus)
	}
	return int64(cpus) * int64(math.Round(p.CPUOvercommit*1e6)) / 1e6
}

// carried returns how much VMs may be given of so much memory.
func (p Problem) carried(memory int64) int64 {
	if p.MemoryOvercommit <= 1 {
		return memory
	}
	return int64(min(float64(max(memory, 0))*p.MemoryOvercommit, MaxBytes))
}

// tooLarge reports whether a VM would fit a host's memory only through overcommit.
func (p Problem) tooLarge(size Resources, h Host) bool {
	return p.MemoryOvercommit > 1 && size.Memory > max(h.Capacity.Memory-h.Reserve.Memory, 0)
}

// usage returns a host's resource before any VM of the problem.
func (p Problem) usage(h Host, r resource) Usage {
	u := Usage{Total: r.of(h.Capacity), Reserved: r.of(h.Reserve), Others: r.of(h.Used)}
	if r == cpu {
		u.Total = p.vCPUs(h.Capacity.CPU)
		u.Reserved = u.Total - p.vCPUs(h.Capacity.CPU-h.Reserve.CPU)
	}
	if r == memory {
		u.Total = p.carried(h.Capacity.Memory)
		u.Reserved = u.Total - p.carried(h.Capacity.Memory-h.Reserve.Memory)
	}
	return u
}
