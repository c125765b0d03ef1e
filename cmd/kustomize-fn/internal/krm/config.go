package krm

import (
	"errors"
	"regexp"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/internal/yamlfile"
)

// config is what the two kinds of file have in common.
type config struct {
	subject
	kind     string
	function spec.Function
	classes  []spec.StorageClass
	// kubeVersion is empty if the file does not say.
	kubeVersion string
	warnings    []spec.Problem
	// addons is not called outside the generator, since it reads the CA file.
	addons func() (addons.Set, error)
}

// readConfig reports all that is wrong with the function's configuration.
func (f function) readConfig(node *yaml.RNode, found *report) (*config, bool) {
	c := &config{subject: found.about(node), kind: node.GetKind()}
	if err := c.read(addons.Options{Lookup: f.lookup}); err != nil {
		c.failWith("", err)
	}
	return c, !found.failed()
}

func (c *config) read(opts addons.Options) error {
	text, err := c.node.String()
	if err != nil {
		return err
	}
	parsed, err := spec.Parse(configName, []byte(text))
	if err != nil {
		return err
	}
	if err := c.checkSpelling([]byte(text)); err != nil {
		return err
	}
	if parsed.ProxmoxCSI != nil {
		file, err := parsed.ProxmoxCSI.Resolve()
		if err != nil {
			return err
		}
		c.function, c.classes, c.warnings = file.Function, file.StorageClasses, file.Warnings()
		c.addons = func() (addons.Set, error) { return addons.ForProxmoxCSI(file, opts) }
		return nil
	}
	file, err := parsed.Cluster.Resolve()
	if err != nil {
		return err
	}
	c.function, c.classes, c.warnings = file.Function, file.StorageClasses, file.Warnings()
	c.kubeVersion = file.Kubernetes.Version.String()
	c.addons = func() (addons.Set, error) { return addons.ForCluster(file, opts) }
	return nil
}

// checkSpelling reports the values of a valid file that kustomize may have
// changed on their way here, as it changes 1.30 to 1.3.
func (c *config) checkSpelling(text []byte) error {
	doc, err := yamlfile.ReadKind(configName, text, c.kind)
	if err != nil {
		return err
	}
	var file any = new(spec.Cluster)
	if c.kind == spec.KindProxmoxCSI {
		file = new(spec.ProxmoxCSI)
	}
	warnings, err := doc.DecodeRewritten(file)
	for _, warning := range warnings {
		c.warn(warning.Field, "%s", warning.Message)
	}
	list, ok := errors.AsType[*yamlfile.Error](err)
	if !ok {
		return err
	}
	for _, problem := range list.Problems {
		c.fail(problem.Field, "%s", problem.Message)
	}
	return nil
}

// Problems are reported by field alone. kustomize rewrites the file before it
// hands it over, so their line numbers would point at the wrong lines.
const configName = "functionConfig"

var position = regexp.MustCompile(`^` + configName + `(:\d+)?: `)

func withoutPosition(problem string) string { return position.ReplaceAllString(problem, "") }

// failWith reports each problem in err, at field if it names none of its own.
func (c *config) failWith(field string, err error) {
	list, ok := errors.AsType[*spec.Error](err)
	if !ok {
		c.fail(field, "%v", err)
		return
	}
	for _, problem := range list.Problems {
		c.fail(problem.Field, "%s", problem.Message)
	}
}

// field returns where the file has an add-on's settings.
func (c *config) field(a addons.Addon) string {
	if c.kind == spec.KindProxmoxCSI {
		return "spec"
	}
	return "spec.addons." + map[string]string{
		addons.Cilium: "cilium", addons.TalosCCM: "talosCCM", addons.ProxmoxCCM: "proxmoxCCM", addons.CSI: "csi",
	}[a.Name]
}
