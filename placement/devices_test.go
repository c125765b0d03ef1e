package placement_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/placement"
)

func checkSays(t *testing.T, p placement.Problem, assignments map[string]string, want string) {
	t.Helper()
	if err := placement.Check(p, &placement.Plan{Assignments: assignments}); !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("Check says %v, want %s", err, want)
	}
}

func TestAVMGoesOnlyWhereADeviceIsFree(t *testing.T) {
	one := map[string]int{"gpu": 1}
	p := lab(3, 64, pool("ml", 1, 4))
	p.Groups[0].Size.Devices = one
	p.Hosts[1].Capacity.Devices, p.Hosts[1].Used.Devices, p.Hosts[2].Capacity.Devices = one, one, one
	if plan, refusal := solve(t, p); refusal != nil || plan.Assignments["ml-1"] != "pve3" || plan.Hosts[2].Devices["gpu"].New != 1 {
		t.Errorf("got %+v, %v", plan, refusal)
	}
	checkSays(t, p, map[string]string{"ml-1": "pve2"}, "pve2 gets ml-1, needing 1 gpu device, but has 0 free")

	p.Groups[0].Count = 2
	if _, refusal := solve(t, p); refusal == nil || !refusal.Proved || refusal.Resource != "device gpu" || !strings.Contains(refusal.Error(), "1 more gpu device on") {
		t.Errorf("got %v", refusal)
	}
}

func TestAVMOfItsOwnSizeKeepsItsGroupsRules(t *testing.T) {
	p := lab(2, 16, pool("db", 2, 4))
	p.Hosts[0].Capacity.Memory = 64 * GiB
	p.Groups[0].Limits.MaxPerHost, p.Groups[0].Sizes = 1, map[string]placement.Resources{"db-2": {CPU: 2, Memory: 32 * GiB}}
	if plan, refusal := solve(t, p); refusal != nil || plan.Assignments["db-1"] != "pve2" || plan.Assignments["db-2"] != "pve1" {
		t.Errorf("got %+v, %v", plan, refusal)
	}
	checkSays(t, p, map[string]string{"db-1": "pve1", "db-2": "pve2"}, "needing 32 GiB of memory, but has 16 GiB free")
}

func TestMemoryIsOvercommittedOnlyOnRequestAndNeverForOneVM(t *testing.T) {
	p := lab(1, 17, pool("w", 3, 8))
	p.Hosts[0].Reserve.Memory = GiB
	if _, refusal := solve(t, p); refusal == nil {
		t.Error("24 GiB fit in 16")
	}
	p.MemoryOvercommit = 1.5
	if plan, refusal := solve(t, p); refusal != nil || plan.Hosts[0].Memory.Free() != 0 {
		t.Errorf("got %+v, %v", plan, refusal)
	}
	p.Groups[0] = pool("w", 1, 20)
	if _, refusal := solve(t, p); !strings.Contains(fmt.Sprint(refusal), "pve1 allows a VM only 16 GiB of memory") {
		t.Errorf("got %v", refusal)
	}
	checkSays(t, p, map[string]string{"w-1": "pve1"}, "may not go")
}
