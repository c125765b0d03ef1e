package addons_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/addons"
)

func TestSettingsThatTheDriverWouldIgnoreAreRefused(t *testing.T) {
	for _, c := range []struct{ csi, class, appVersion, want string }{
		{"ownerVMID: 9000", "", "v0.19.1", ""},
		{"ownerVMID: 9000", "", "v0.18.1", "ownerVMID: needs the driver 0.19.0"},
		{"ownerVMID: 9000, values: {controller: {plugin: {image: {tag: v0.18.1}}}}", "", "v0.19.1", "v0.18.1 would ignore it"},
		{"ownerVMID: 9000", "", "edge", ""},
		{"", "", "v0.8.2", ""},
		{"", "backup: true", "v0.8.2", "storageClasses[0].backup"},
		{"", "iothread: false", "v0.8.2", "storageClasses[0].iothread"},
		{"", "aio: native", "v0.8.2", "storageClasses[0].aio"},
		{"", "format: qcow2", "v0.12.0", "storageClasses[0].format"},
	} {
		set := mustBuild(t, clusterHead+fmt.Sprintf("  addons: {csi: {%s}}\n  storageClasses: [{name: data, storage: data, %s}]\n", c.csi, c.class), addons.Options{})
		driver := set.Addons[slices.IndexFunc(set.Addons, func(a addons.Addon) bool { return a.Name == "proxmox-csi-plugin" })]
		if err := driver.CheckVersion(c.appVersion); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
