package addons

import (
	"cmp"
	"fmt"

	"github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// release is a version of the driver, and the first chart that has it.
type release struct{ app, chart string }

var (
	withDiskOptions = release{"0.11.0", "0.3.5"}
	withFormat      = release{"0.13.0", "0.3.12"}
	withOwnerVMID   = release{"0.19.0", "0.5.8"}
)

// need is a setting that older drivers silently ignore.
type need struct {
	since release
	// problem has the setting's place in the file.
	problem spec.Problem
}

func (b *builder) driverNeeds(field string, settings spec.CSI, classes []csi.StorageClass) (needs []need) {
	add := func(set bool, field string, since release) {
		if set {
			needs = append(needs, need{since, b.file.Problem(field, "needs the driver %s (chart %s) or later", since.app, since.chart)})
		}
	}
	add(settings.OwnerVMID != csi.DefaultOwnerVMID, field+".ownerVMID", withOwnerVMID)
	for i, c := range classes {
		field := fmt.Sprintf("spec.storageClasses[%d].", i)
		add(c.Backup, field+"backup", withDiskOptions)
		add(c.IOThread != nil && !*c.IOThread, field+"iothread", withDiskOptions)
		add(c.AIO != "", field+"aio", withDiskOptions)
		add(c.Replicate != nil, field+"replicate", withDiskOptions)
		add(c.Format == "qcow2", field+"format", withFormat)
	}
	return needs
}

// CheckVersion refuses the settings that the program in a chart would ignore. The
// version is the chart's appVersion; an image tag in the add-on's values counts in its place.
func (a Addon) CheckVersion(appVersion string) error {
	tag, _, _ := unstructured.NestedString(a.Values, "controller", "plugin", "image", "tag")
	if problems := a.unmet(cmp.Or(tag, appVersion), func(r release) string { return r.app }); len(problems) > 0 {
		return &spec.Error{Problems: problems}
	}
	return nil
}

// unmet passes a version that is no number, such as "edge".
func (a Addon) unmet(version string, first func(release) string) (problems []spec.Problem) {
	have, err := semver.ParseTolerant(version)
	for _, n := range a.needs {
		if err == nil && have.LT(semver.MustParse(first(n.since))) {
			n.problem.Message += "; " + version + " would ignore it"
			problems = append(problems, n.problem)
		}
	}
	return problems
}
