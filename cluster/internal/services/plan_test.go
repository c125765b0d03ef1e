package services

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var kinds = []string{spec.KindCluster, spec.KindProxmoxCSI}

// fileOf returns a file named lab with the given settings of the driver and classes, as YAML.
func fileOf(kind, driver, classes string) *File {
	const head = "{apiVersion: kubepve.dev/v1alpha1, kind: %s, metadata: {name: lab}, spec: {proxmox: {endpoints: [pve.example.com], region: lab}, storageClasses: [%s], %s}}"
	if kind == spec.KindProxmoxCSI {
		if !strings.Contains(driver, "driverToken") {
			driver = "driverToken: {create: true}, " + driver
		}
		file := must(must(spec.ParseProxmoxCSI("", fmt.Appendf(nil, head, kind, classes, driver))).Resolve())
		return ForProxmoxCSI(file, must(addons.ForProxmoxCSI(file, addons.Options{})), spec.Lookup{})
	}
	file := must(must(spec.ParseCluster("", fmt.Appendf(nil, head, kind, classes, "addons: {csi: {"+driver+"}}, talos: {version: v1.13.9}, "+
		"kubernetes: {version: 1.34.3, endpoint: {vip: 192.0.2.10}}, nodes: [{name: cp, role: controlplane}]"))).Resolve())
	return must(ForCluster(file, must(addons.ForCluster(file, addons.Options{})), nil, spec.Lookup{}))
}

// running is a cluster whose driver is as a default file wants it.
func running(handles ...string) *Observed {
	o := &Observed{kubeUp: true, commands: cmdline.Builder{KubectlFlags: []string{"--context=there"}}, site: Site{
		TokenID: "op@pve!cli", Major: 9, Permissions: proxmox.Permissions{}, Hosts: []proxmox.Host{{Name: "pve1"}, {Name: "pve2"}},
		Storages: []proxmox.Storage{
			{Name: "lvm", Type: "lvmthin", Content: []string{"images"}}, {Name: "smb", Type: "cifs", Path: "/mnt", Content: []string{"images"}},
			{Name: "tank", Type: "zfspool", Content: []string{"images"}, Hosts: []string{"pve1"}},
		},
	}}
	for _, grant := range append(rights.Tokens(), rights.SeeStorage("gone")) {
		o.site.Permissions[grant.Path] = map[string]bool{}
		for _, privilege := range grant.Privileges {
			o.site.Permissions[grant.Path][privilege] = true
		}
	}
	config := &driverConfig{ownerVMID: 9999, regions: []string{"lab"}}
	o.driver = driverState{systemUID: "0123456789abcdef", installed: true, running: config, stored: config}
	for i, handle := range handles {
		o.volumes = append(o.volumes, topology.Volume{PV: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pv", i)}}, Handle: must(csi.ParseHandle(handle))})
	}
	return o
}

// check compares a plan's error, or else its warnings, with want. Empty wants neither.
func check(t *testing.T, f *File, o *Observed, want string) {
	t.Helper()
	plan, err := Plan(f, o)
	got := "error: " + fmt.Sprint(err)
	if err == nil {
		got = strings.Join(plan.Warnings, "\n")
	} else if !errors.As(err, new(*spec.Error)) {
		t.Errorf("%v is no problem of the file", err)
	}
	text, refused := strings.CutPrefix(want, "error: ")
	if refused != (err != nil) || !strings.Contains(got, text) || want == "" && got != "" {
		t.Errorf("%s: got %q, want %q", f.owner.kind, got, want)
	}
}

func TestBothKindsOfFileCheckTheirClasses(t *testing.T) {
	for class, want := range map[string]string{
		"storage: lvm":                "",
		"storage: gone":               "error: no enabled storage gone",
		"storage: smb":                "error: smb is CIFS",
		"storage: lvm, format: qcow2": "error: keeps no files",
		"storage: lvm, replicate: {zones: [pve1, pve2]}": "error: only ZFS can be replicated",
		"storage: tank, zones: [pve2]":                   "error: host pve2 does not have the storage tank",
		"storage: tank, zones: [pve9]":                   "error: no host pve9",
	} {
		for _, kind := range kinds {
			check(t, fileOf(kind, "", "{name: a, "+class+"}"), running(), want)
		}
	}
}

func TestTheOwnerOfVolumesIsGuarded(t *testing.T) {
	const uid = "pvc-11111111-2222-3333-4444-555555555555"
	const usual, other, replica, byHand = "lab/pve1/lvm/vm-9999-" + uid, "lab/pve1/lvm/vm-8888-" + uid, "lab//tank/vm-10000-" + uid, "lab/pve1/lvm/vm-105-disk-1"
	noConfig := func(o *Observed) { o.driver.running, o.driver.stored = nil, nil }
	taken := func(o *Observed) { o.ownerTaken = true }
	for name, c := range map[string]struct {
		driver  string
		handles []string
		edit    func(*Observed)
		want    string
	}{
		"a change with no volumes":        {"ownerVMID: 8888", nil, nil, ""},
		"a change with a volume":          {"ownerVMID: 8888", []string{usual}, nil, "error: it would be 8888, but PersistentVolume pv0 belongs to 9999"},
		"a change with the Secret gone":   {"ownerVMID: 8888", []string{usual}, noConfig, "error: keep 9999"},
		"no change with the Secret gone":  {"", []string{other, usual, replica, byHand}, noConfig, "guest 105 exists"},
		"only replicas and no Secret":     {"", []string{replica}, noConfig, ""},
		"a change back to the disks' own": {"ownerVMID: 8888", []string{other}, nil, ""},
		"a new cluster on a guest's ID":   {"", nil, func(o *Observed) { o.kubeUp, o.driver, o.ownerTaken = false, driverState{}, true }, "error: guest 9999 exists"},
		"a guest's ID with no volumes":    {"", nil, taken, "error: guest 9999 exists"},
		"a guest's ID too late to change": {"", []string{usual}, taken, "guest 9999 exists, and Proxmox takes it for the owner of 1 volume (pv0)"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, kind := range kinds {
				o := running(c.handles...)
				o.site.Guests = []proxmox.Guest{{VMID: 105, Name: "web"}, {VMID: 10000, Name: uid}}
				if c.edit != nil {
					c.edit(o)
				}
				check(t, fileOf(kind, c.driver, ""), o, c.want)
			}
		})
	}

	// Another Secret is another way to change it.
	o := running(usual)
	o.driver.stored = &driverConfig{ownerVMID: 8888, regions: []string{"lab"}}
	check(t, fileOf(spec.KindProxmoxCSI, "driverToken: {existingSecret: mine}", ""), o, "error: it would be 8888")
}

func TestNoFileTakesTheDriverOfAnother(t *testing.T) {
	// The tag of the first is that of the cluster's kube-system, as a ProxmoxCSI file makes it.
	const csiToken, clusterToken = "kubepve-%s-9f9f5111-csi@pve!t1", "kubepve-%s-00000000-csi@pve!t1"
	const cluster, proxmoxCSI = spec.KindCluster, spec.KindProxmoxCSI
	for _, c := range []struct{ kind, driver, claim, label, token, want string }{
		{kind: proxmoxCSI, token: "mine@pve!csi"},
		{kind: proxmoxCSI, claim: "ProxmoxCSI/lab", label: cluster},
		{kind: proxmoxCSI, label: proxmoxCSI, token: fmt.Sprintf(csiToken, "lab")},
		{kind: proxmoxCSI, label: proxmoxCSI, token: fmt.Sprintf(clusterToken, "borrowed")},
		{kind: cluster, label: cluster, token: fmt.Sprintf(clusterToken, "lab")},
		{kind: proxmoxCSI, claim: "Cluster/lab", want: "the Cluster file named lab"},
		{kind: proxmoxCSI, claim: "ProxmoxCSI/prod", want: "--overwrite kubepve.dev/driver-owner=ProxmoxCSI/lab --context=there"},
		{kind: proxmoxCSI, label: cluster, want: "a Cluster file"},
		{kind: proxmoxCSI, token: fmt.Sprintf(clusterToken, "stage"), want: "the Cluster file named stage"},
		{kind: proxmoxCSI, label: proxmoxCSI, token: fmt.Sprintf(csiToken, "prod"), want: "the ProxmoxCSI file named prod"},
		{kind: proxmoxCSI, driver: "delivery: external", claim: "Cluster/stage", want: "named stage"},
		{kind: cluster, label: proxmoxCSI, want: "set spec.addons.csi.enabled to false"},

		{kind: proxmoxCSI, driver: "enabled: false", claim: "ProxmoxCSI/prod", want: "named prod"},
		{kind: proxmoxCSI, driver: "enabled: false", claim: "Cluster/lab"},
		{kind: cluster, driver: "enabled: false", claim: "ProxmoxCSI/lab"},
	} {
		f, o := fileOf(c.kind, c.driver, ""), running()
		o.driver.claim, o.driver.label, o.driver.running.tokenID = c.claim, c.label, c.token
		if c.want != "" {
			c.want = "error: " + c.want
		}
		check(t, f, o, c.want)
		if off := ownAddons(f, o).Off; c.driver == "enabled: false" && len(off) > 0 {
			t.Errorf("%+v would remove the driver", c)
		}
	}
}

func TestATokenThatTheDriverMayHoldIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		driver string
		edit   func(*Observed)
		kept   bool
	}{
		"its Secret is the user's": {"driverToken: {}", nil, true},
		"it is off, and runs on":   {"enabled: false", nil, true},
		"it is off, and gone":      {"enabled: false", func(o *Observed) { o.driver = driverState{} }, false},
		"it is being removed":      {"enabled: false", func(o *Observed) { o.addons.Steps = []change.Step{{Action: change.Delete, Name: addons.CSI}} }, false},
		"its new owner has replaced it": {"enabled: false", func(o *Observed) {
			o.driver.claim, o.driver.running.tokenID = "ProxmoxCSI/new", "kubepve-new-9f9f5111-csi@pve!t1"
		}, false},
	} {
		o := running()
		if c.edit != nil {
			c.edit(o)
		}
		if kept := len(keptTokens(fileOf(spec.KindProxmoxCSI, c.driver, ""), o)) > 0; kept != c.kept {
			t.Errorf("%s: kept is %t", name, kept)
		}
	}
}

func TestTokensComeFirstAndAreRevokedLast(t *testing.T) {
	for _, kind := range kinds {
		f, o := fileOf(kind, "", ""), running("elsewhere/pve1/lvm/vm-9999-disk-0")
		f.fence, o.fence = true, []string{"ValidatingAdmissionPolicy/fence"}
		o.oldTokens = []change.Step{{Action: change.Delete, Kind: change.Token, Name: "old"}}
		o.addons.Steps = []change.Step{{Action: change.Update, Kind: change.Addon, Name: addons.CSI}}
		o.tokens = []change.Step{{Action: change.Replace, Kind: change.Token, Name: "csi"}}
		check(t, f, o, `error: PersistentVolume pv0 is in "elsewhere"`)

		o.volumes = nil
		want := fmt.Sprintf("[replace token csi update addon proxmox-csi-plugin create %s restore-fence delete token old]", f.objectKind)
		if got := fmt.Sprint(Steps(slices.Concat(must(Plan(f, o)).Tokens, must(Plan(f, o)).Addons))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		o.site.Permissions = nil
		check(t, f, o, "error: token op@pve!cli lacks Permissions.Modify on /")
		o.tokens = nil
		check(t, f, o, "old is no longer needed, but token op@pve!cli may not delete it")
	}
}
