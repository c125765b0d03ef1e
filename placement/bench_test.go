package placement_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kubepve/kubepve/placement"
)

// comparePlacers reports for each placer how many problems get a plan that passes Check.
func comparePlacers(b *testing.B, problems []placement.Problem) {
	for _, placer := range placers {
		b.Run(placer.name, func(b *testing.B) {
			b.ReportAllocs()
			var slowest time.Duration
			results := make([]map[string]string, len(problems))
			for b.Loop() {
				for i, p := range problems {
					start := time.Now()
					results[i] = placer.place(p)
					slowest = max(slowest, time.Since(start))
				}
			}
			placed := 0
			for i, p := range problems {
				if placement.Check(p, &placement.Plan{Assignments: results[i]}) == nil {
					placed++
				}
			}
			b.ReportMetric(float64(placed), "placed")
			b.ReportMetric(float64(len(problems)), "problems")
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
		})
	}
}

// BenchmarkOptimalHosts gives each published instance exactly the fewest hosts
// that can hold it.
func BenchmarkOptimalHosts(b *testing.B) {
	var problems []placement.Problem
	for _, in := range loadInstances(b) {
		problems = append(problems, in.on(in.optimum))
	}
	comparePlacers(b, problems)
}

// BenchmarkOneHostFewer counts the instances for which that is proved too few. No
// baseline can prove anything. The time includes explaining each refusal.
func BenchmarkOneHostFewer(b *testing.B) {
	instances := loadInstances(b)
	for name, budget := range map[string]int64{"counting": 1, "solve": placement.DefaultBudget} {
		b.Run(name, func(b *testing.B) {
			proved := 0
			for b.Loop() {
				proved = 0
				for _, in := range instances {
					_, err := placement.Solve(b.Context(), in.on(in.optimum-1), placement.Options{Budget: budget})
					refusal, ok := errors.AsType[*placement.Refusal](err)
					if !ok {
						b.Fatalf("%s: got %v, want a refusal", in.name, err)
					}
					if refusal.Proved {
						proved++
					}
				}
			}
			b.ReportMetric(float64(proved), "proved")
			b.ReportMetric(float64(len(instances)), "problems")
		})
	}
}

// datacentre returns unequal hosts with other guests on them, three control planes,
// and pools of the given length, which together take a share of the free memory.
// Memory is the scarcest resource, since two of the baselines look at no other.
func datacentre(seed uint64, hosts, vms, poolLength int, share float64) placement.Problem {
	random := rand.New(rand.NewPCG(seed, 0))
	p := placement.Problem{CPUOvercommit: 4, Groups: []placement.Group{{Name: "cp", Count: 3, ControlPlane: true, Size: size(2, 4, 32)}}}
	need := 3 * 4
	for left := vms - 3; left > 0; left -= poolLength {
		memory := 2 + random.IntN(31)
		g := placement.Group{Name: fmt.Sprint("pool", len(p.Groups)), Count: min(poolLength, left), Size: size(1+random.IntN(8), memory, 20+random.IntN(180))}
		p.Groups, need = append(p.Groups, g), need+g.Count*memory
	}
	weights, sum := make([]float64, hosts), 0.0
	for i := range weights {
		weights[i] = 1 + random.Float64()
		sum += weights[i]
	}
	for i, weight := range weights {
		free, used := int(float64(need)/share*weight/sum)+1, random.IntN(32)
		p.Hosts = append(p.Hosts, placement.Host{Name: fmt.Sprint("pve", i+1), Capacity: size(32, free+used, 4000), Used: size(0, used, 0)})
	}
	return p
}

// BenchmarkSmallClusters has 3 to 8 hosts, four VMs to a host, and 90% of the
// memory taken. Not all of these have a plan.
func BenchmarkSmallClusters(b *testing.B) {
	var problems []placement.Problem
	for seed := range 200 {
		hosts := 3 + seed%6
		problems = append(problems, datacentre(uint64(seed), hosts, 4*hosts, hosts, 0.9))
	}
	comparePlacers(b, problems)
}

// BenchmarkScale times the whole of Solve, with validation and the host-loss
// report. B/op is all that it allocates, and so bounds its peak.
func BenchmarkScale(b *testing.B) {
	for _, hosts := range []int{100, 1000} {
		for _, c := range []struct {
			name       string
			poolLength int
			share      float64
		}{{"pools-75%-full", 50, 0.75}, {"single-VMs-75%-full", 1, 0.75}, {"pools-98%-full", 50, 0.98}} {
			b.Run(fmt.Sprintf("%d-on-%d/%s", 10*hosts, hosts, c.name), func(b *testing.B) {
				comparePlacers(b, []placement.Problem{datacentre(1, hosts, 10*hosts, c.poolLength, c.share)})
			})
		}
	}
}
