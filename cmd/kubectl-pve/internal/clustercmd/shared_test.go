package clustercmd

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/shell"
)

func TestAChangeThatNodesShareIsShownOnce(t *testing.T) {
	memory, version := change.Field{Path: "vm.memory", From: "4096", To: "8192"}, change.Field{Path: "talos.version", From: "v1.12.6", To: "v1.13.9"}
	update := func(name string, fields ...change.Field) change.Step {
		return change.Step{Action: change.Update, Kind: change.Node, Name: name, Fields: fields}
	}
	var out strings.Builder
	printSteps(shell.New(nil, &out, io.Discard, os.LookupEnv), &out, []change.Step{
		update("a", memory, version), update("b", version, memory), update("c", version, change.Field{Path: "vm.cores", From: "2", To: "4"}),
		{Action: change.Create, Kind: change.DNS, Name: "d"},
	})
	const want = `~ update  node a
~ update  node b
~ update  node c
      vm.cores: 2 -> 4
    on a and b:
      vm.memory: 4096 -> 8192
    on a, b and c:
      talos.version: v1.12.6 -> v1.13.9
+ create  dns  d
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}
