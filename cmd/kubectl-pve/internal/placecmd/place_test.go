package placecmd_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/placecmd"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/placement"
)

func place(t *testing.T, file string, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	var out, errOut strings.Builder
	sh := shell.New(strings.NewReader(file), &out, &errOut, func(string) (string, bool) { return "", false })
	code = shell.Execute(t.Context(), sh, shell.Root(sh, placecmd.Commands(sh)...), append([]string{"place", "-f", "-"}, args...))
	return out.String(), errOut.String(), code
}

// lab returns the sample file, with each old text replaced by the new one after it.
func lab(t *testing.T, oldNew ...string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/lab.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer(oldNew...).Replace(string(data))
}

type output struct {
	Status      string
	Assignments map[string]string
	Moves       []placement.Move
	Headroom    []placement.Room
	Fit         int
}

func placeJSON(t *testing.T, file string, wantCode int, args ...string) (o output) {
	t.Helper()
	stdout, stderr, code := place(t, file, append(args, "-o", "json")...)
	if err := json.Unmarshal([]byte(stdout), &o); err != nil || code != wantCode {
		t.Fatalf("exit %d, %v\n%s%s", code, err, stdout, stderr)
	}
	return o
}

func TestAPlanShowsVMsMemoryAndWhatALossCosts(t *testing.T) {
	const want = `VM         HOST   CHANGE
cp-1       pve1   stays
worker-1   pve1   stays
worker-2   pve1   stays
cp-2       pve2   new
worker-3   pve2   new
cp-3       pve3   new
worker-4   pve3   new

HOST   MEMORY                           FREE
pve1   ▒▒▒▒▒▒▒▒▒█████████████████····   8 GiB of 64 GiB
pve2   +++++++++·····················   44 GiB of 64 GiB
pve3   +++++++++······                  12 GiB of 32 GiB
       ▒ others and reserve  █ ours  + new  · free

IF LOST   ETCD                    NO ROOM FOR
pve1      keeps quorum (2 of 3)   -
pve2      keeps quorum (2 of 3)   worker-3
pve3      keeps quorum (2 of 3)   -
`
	stdout, stderr, code := place(t, lab(t))
	if diff := cmp.Diff(want, stdout); diff != "" || stderr != "" || code != 0 {
		t.Errorf("exit %d, %s\n%s", code, stderr, diff)
	}
}

func TestJSONGivesTheStatusAndOnlyAPlanExitsZero(t *testing.T) {
	if o := placeJSON(t, lab(t), 0); o.Status != "placed" || len(o.Assignments) != 7 || o.Assignments["worker-2"] != "pve1" {
		t.Errorf("got %+v", o)
	}
	if o := placeJSON(t, lab(t, "count: 4", "count: 9"), 1); o.Status != "infeasible" || len(o.Assignments) != 0 || o.Fit != 9 {
		t.Errorf("got %+v", o)
	}
	// Seven workers pass every count, and only a search shows that they do not fit.
	if o := placeJSON(t, lab(t, "count: 4", "count: 7"), 1, "--budget", "1"); o.Status != "unknown" {
		t.Errorf("got %+v", o)
	}
}

func TestARefusalGoesToStderrWithItsSuggestions(t *testing.T) {
	stdout, stderr, code := place(t, lab(t), "--tolerate-host-failures", "1")
	if code != 1 || stdout != "" || !strings.Contains(stderr, "4 GiB more memory on pve3") || !strings.Contains(stderr, "1 VM fewer in worker") {
		t.Errorf("exit %d\n%s%s", code, stdout, stderr)
	}
}

func TestVMsMoveOnlyWhenAsked(t *testing.T) {
	overFull := lab(t, "used: {memory: 20Gi}", "used: {memory: 40Gi}")
	stdout, stderr, _ := place(t, overFull)
	if strings.Contains(stdout, "from") || !strings.Contains(stderr, "stay on pve1, which is over-full by 12 GiB") {
		t.Errorf("%s%s", stdout, stderr)
	}
	if o := placeJSON(t, overFull, 0, "--repair"); len(o.Moves) != 1 || o.Moves[0].From != "pve1" || o.Assignments[o.Moves[0].VM] != o.Moves[0].To {
		t.Errorf("got %+v", o)
	}
	lopsided := lab(t, "count: 4", "count: 2")
	for flag, moves := range map[string]int{"--repair": 0, "--rebalance": 1} {
		if o := placeJSON(t, lopsided, 0, flag); len(o.Moves) != moves {
			t.Errorf("%s: got %+v, want %d moves", flag, o.Moves, moves)
		}
	}
}

func TestWhatIfs(t *testing.T) {
	if o := placeJSON(t, lab(t), 0, "--headroom", "worker"); len(o.Headroom) != 1 || o.Headroom[0].More != 2 || !o.Headroom[0].Exact {
		t.Errorf("got %+v", o.Headroom)
	}
	small := lab(t, "count: 3", "count: 1")
	if stdout, _, _ := place(t, small, "--without", "pve1"); strings.Count(stdout, "from pve1") != 3 {
		t.Errorf("want the three VMs of pve1 elsewhere:\n%s", stdout)
	}
	if stdout, _, _ := place(t, small, "--without", "pve1", "--repair"); !strings.Contains(stdout, "3      worker-2   pve1") || !strings.Contains(stdout, "No fewer moves") {
		t.Errorf("want three moves:\n%s", stdout)
	}
	if o := placeJSON(t, small, 0, "--strategy", "pack"); o.Assignments["worker-3"] != o.Assignments["worker-4"] {
		t.Errorf("want the new workers on one host: %v", o.Assignments)
	}
	for _, args := range [][]string{{"--without", "pve9"}, {"--headroom", "pve9"}, {"--strategy", "pve9"}} {
		if _, stderr, code := place(t, small, args...); code != 1 || !strings.Contains(stderr, `"pve9"`) {
			t.Errorf("%v: exit %d, %s", args, code, stderr)
		}
	}
}

func TestEveryFaultIsListedWithItsLine(t *testing.T) {
	file := lab(t, "Overcommit: 2", "Overcommit: 0", "name: pve3", "name: pve2", "count: 3, ", "", "count: 4", "count: -4", "16Gi", "16G", "controlPlane", "controlPlan")
	_, stderr, code := place(t, file)
	for _, want := range []string{
		":3: cpuOvercommit: 0 would allow no vCPU",
		":7: hosts[2].name: there is more than one host named pve2",
		":9: groups[0].count: give the group a count",
		":9: groups[0].controlPlan",
		":10: groups[1].count: group worker: count is -4",
		":10: groups[1].memory: 16G is ambiguous",
	} {
		if code != 1 || !strings.Contains(stderr, want) {
			t.Errorf("exit %d, and no %q in\n%s", code, want, stderr)
		}
	}
}

func TestTheSampleWithEveryFieldIsRead(t *testing.T) {
	data, err := os.ReadFile("testdata/every-field.yaml")
	if err != nil {
		t.Fatal(err)
	}
	const want = "map[cache-1:pve3 cp-1:pve1 cp-2:pve2 cp-3:pve3 orders:pve3 web-1:pve2 web-2:pve1]"
	if got := fmt.Sprint(placeJSON(t, string(data), 0).Assignments); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	_, stderr, code := place(t, strings.Replace(string(data), "v1alpha1", "v2", 1))
	if code != 1 || !strings.Contains(stderr, "kubepve.dev/v2") {
		t.Errorf("a newer version: exit %d, %s", code, stderr)
	}
}
