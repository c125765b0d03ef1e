package clustercmd

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/internal/shell"
)

func TestInMarkdownTheUsersTextStaysText(t *testing.T) {
	plan := proposal{Context: "<b>ci</b>", Plan: &cluster.Plan{
		Cluster: "lab", ID: "0123", Server: "https://192.0.2.10:6443", Proxmox: []string{"https://192.0.2.1:8006/api2/json"},
		Steps: []change.Step{{Action: change.Update, Kind: change.Node, Name: "a", Summary: "one\n- delete node b", Fields: []change.Field{
			{Path: "vm.description", From: "notes", To: "````\n@team ![](x)\r# done\x1b[2J\u202e"},
		}}},
		Warnings: []string{"first\n```"},
		Rights:   []change.Right{{Path: "/vms", Privileges: []string{"VM.Allocate"}, Why: "create VMs", Missing: []string{"VM.Allocate"}}},
	}}
	var out strings.Builder
	if err := printMarkdown(shell.New(nil, &out, io.Discard, os.LookupEnv), &out, plan); err != nil {
		t.Fatal(err)
	}
	want := strings.ReplaceAll(`### 'lab': 1 to update

'''text
Cluster: context <b>ci</b>, server https://192.0.2.10:6443
Proxmox: https://192.0.2.1:8006
'''

'''''diff
~ update  node a  one\n- delete node b
      vm.description:
        - notes
        + ''''
        + @team ![](x)\r# done\x1b[2J\u202e
'''''

#### Warnings

''''text
first\n'''
''''

#### Rights that 'apply' needs in Proxmox

'''text
PATH   TO           PRIVILEGES
/vms   create VMs   VM.Allocate
'''

Plan ID: '0123'
`, "'", "`")
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}
