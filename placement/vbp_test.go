package placement_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/placement"
	"github.com/kubepve/kubepve/test/testenv"
)

// An instance is a published three-dimensional bin packing problem, read as CPU,
// memory and storage.
type instance struct {
	name    string
	host    placement.Resources
	vms     []placement.Resources
	optimum int // the fewest hosts
}

func loadInstances(tb testing.TB) (instances []instance) {
	tb.Helper()
	dir := testenv.Data(tb, "vbp")
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			tb.Fatal(err)
		}
		return string(data)
	}
	for _, row := range strings.Split(strings.TrimSpace(read("optima.tsv")), "\n")[1:] {
		var in instance
		var items, skipped int
		if _, err := fmt.Sscan(row, &in.name, &items, &in.optimum); err != nil {
			tb.Fatalf("optima.tsv: %q: %v", row, err)
		}
		file := strings.NewReader(read(in.name))
		vector := func() placement.Resources {
			var cpu, memory, disk int
			if _, err := fmt.Fscan(file, &skipped, &cpu, &memory, &disk); err != nil {
				tb.Fatalf("%s: %v", in.name, err)
			}
			return size(cpu, memory, disk)
		}
		// Each vector follows one number that is of no use here: the dimensions,
		// the number of items, or the multiplicity of the item before, which is 1.
		in.host = vector()
		for range items {
			in.vms = append(in.vms, vector())
		}
		instances = append(instances, in)
	}
	return instances
}

func size(cpu, memoryGiB, diskGiB int) placement.Resources {
	return placement.Resources{CPU: cpu, Memory: int64(memoryGiB) * GiB, Storage: map[string]int64{"local": int64(diskGiB) * GiB}}
}

func (in instance) on(hosts int) placement.Problem {
	var p placement.Problem
	for i := range hosts {
		p.Hosts = append(p.Hosts, placement.Host{Name: fmt.Sprintf("pve%d", i+1), Capacity: in.host})
	}
	for i, vm := range in.vms {
		p.Groups = append(p.Groups, placement.Group{Name: fmt.Sprintf("vm%d", i+1), Count: 1, Size: vm})
	}
	return p
}

// planted cuts each of so many hosts into VMs, with nothing to spare in any
// resource. A plan exists, and is hard to find.
func planted(seed uint64, hosts, vmsPerHost, capacity int) instance {
	random := rand.New(rand.NewPCG(seed, 0))
	cut := func() []int {
		shares, total, left := make([]int, vmsPerHost), 0, capacity
		for i := range shares {
			shares[i] = capacity/2 + random.IntN(2*capacity)
			total += shares[i]
		}
		for i := range shares {
			shares[i] = shares[i] * capacity / total
			left -= shares[i]
		}
		shares[0] += left
		return shares
	}
	in := instance{name: fmt.Sprint("planted ", seed), host: size(capacity, capacity, capacity), optimum: hosts}
	for range hosts {
		cpu, memory, disk := cut(), cut(), cut()
		for i := range vmsPerHost {
			in.vms = append(in.vms, size(cpu[i], memory[i], disk[i]))
		}
	}
	return in
}
