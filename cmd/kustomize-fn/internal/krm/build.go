package krm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubepve/kubepve/csi"
)

const (
	annotationDefaultClass = "storageclass.kubernetes.io/is-default-class"
	// annotationClass is the old way to name a claim's class. It wins over the field.
	annotationClass = "volume.beta.kubernetes.io/storage-class"
)

// build is an index of the resources that concern storage, made in one pass.
type build struct {
	file *config

	// classes has those of the file, and over them those among the resources.
	classes      map[string]class
	defaultClass string
	// drivers has the CSI driver of each PersistentVolume.
	drivers map[string]string
	// secrets has, by name, the namespaces in which the build makes a Secret.
	secrets       map[string][]string
	claims        []*claim
	claimIndex    index[*claim]
	workloads     []*workload
	workloadIndex index[*workload]
	autoscalers   []resource[autoscalerSpec]

	classItems []item[storageClass]
	volumes    []item[resource[volumeSpec]]
	nodes      []item[resource[struct{}]]
}

// item is a resource, and the fields that were read from it.
type item[T any] struct {
	subject
	read T
}

type class struct{ ours, autoResize bool }

// claim is a PersistentVolumeClaim, or a template for one inside a workload.
type claim struct {
	subject
	resource[claimSpec]
	// path leads from the resource to the template. List indexes are numbers.
	path []string
}

type workload struct {
	subject
	kind     string
	metadata metadata
	spec     workloadSpec
	// path leads from the resource to spec.
	path []string
	// autoscaler is zero if the workload has none.
	autoscaler resource[autoscalerSpec]
}

func readBuild(items []*yaml.RNode, file *config) *build {
	b := &build{
		file: file, classes: map[string]class{}, drivers: map[string]string{}, secrets: map[string][]string{},
		claimIndex: index[*claim]{}, workloadIndex: index[*workload]{},
	}
	for _, c := range file.classes {
		b.classes[c.Name] = class{ours: true, autoResize: c.AutoResize || c.Annotations[annotationAutoResize] == "true"}
		if c.Default {
			b.defaultClass = c.Name
		}
	}
	for _, node := range items {
		b.add(file.report.about(node))
	}
	for _, a := range b.autoscalers {
		if w, ok := b.workloadIndex.find(a.Spec.Target.Kind, a.Spec.Target.Name, a.Metadata); ok {
			w.autoscaler = a
		}
	}
	return b
}

func (b *build) add(s subject) {
	group, _, grouped := strings.Cut(s.node.GetApiVersion(), "/")
	if !grouped {
		group = ""
	}
	switch kind := s.node.GetKind(); group + "/" + kind {
	case "storage.k8s.io/StorageClass":
		if c, ok := decode[storageClass](s); ok {
			b.addClass(s, c)
		}
	case "/PersistentVolume":
		if v, ok := decode[resource[volumeSpec]](s); ok {
			for _, name := range v.Metadata.names() {
				b.drivers[name] = v.Spec.CSI.Driver
			}
			b.volumes = append(b.volumes, item[resource[volumeSpec]]{s, v})
		}
	case "/Secret":
		b.secrets[s.node.GetName()] = append(b.secrets[s.node.GetName()], s.node.GetNamespace())
	case "external-secrets.io/ExternalSecret":
		if e, ok := decode[resource[externalSecretSpec]](s); ok {
			name := cmp.Or(e.Spec.Target.Name, e.Metadata.Name)
			b.secrets[name] = append(b.secrets[name], e.Metadata.Namespace)
		}
	case "/Node":
		if n, ok := decode[resource[struct{}]](s); ok {
			b.nodes = append(b.nodes, item[resource[struct{}]]{s, n})
		}
	case "/PersistentVolumeClaim":
		if r, ok := decode[resource[claimSpec]](s); ok {
			c := &claim{subject: s, resource: r}
			b.claims = append(b.claims, c)
			b.claimIndex.add(kind, r.Metadata, c)
		}
	case "/Pod":
		if pod, ok := decode[resource[podSpec]](s); ok {
			b.addEphemeral(s, pod.Metadata, pod.Spec, []string{"spec"})
		}
	case "apps/Deployment", "apps/StatefulSet", "apps/DaemonSet", "apps/ReplicaSet", "/ReplicationController", "batch/Job":
		if w, ok := decode[resource[workloadSpec]](s); ok {
			b.addWorkload(s, kind, w.Metadata, w.Spec, []string{"spec"})
		}
	case "batch/CronJob":
		if w, ok := decode[resource[cronJobSpec]](s); ok {
			b.addWorkload(s, kind, w.Metadata, w.Spec.Job.Spec, []string{"spec", "jobTemplate", "spec"})
		}
	case "autoscaling/HorizontalPodAutoscaler":
		if a, ok := decode[resource[autoscalerSpec]](s); ok {
			b.autoscalers = append(b.autoscalers, a)
		}
	}
}

func decode[T any](s subject) (T, bool) {
	var fields T
	if err := s.node.YNode().Decode(&fields); err != nil {
		// The parser's message names Go types, and lines that the user never saw.
		s.fail("", "a field is given twice or has the wrong shape, such as a string where a list belongs; kubectl apply --dry-run=server names it")
		return fields, false
	}
	return fields, true
}

func (b *build) addClass(s subject, c storageClass) {
	name := c.Metadata.Name
	b.classItems = append(b.classItems, item[storageClass]{s, c})
	for _, known := range c.Metadata.names() {
		b.classes[known] = class{ours: c.Provisioner == csi.DriverName, autoResize: c.Metadata.Annotations[annotationAutoResize] == "true"}
	}
	if c.Metadata.Annotations[annotationDefaultClass] == "true" {
		b.defaultClass = name
	} else if b.defaultClass == name {
		b.defaultClass = ""
	}
}

func (b *build) addWorkload(s subject, kind string, owner metadata, spec workloadSpec, path []string) {
	w := &workload{subject: s, kind: kind, metadata: owner, spec: spec, path: path}
	b.workloads = append(b.workloads, w)
	b.workloadIndex.add(kind, owner, w)
	for i, template := range spec.ClaimTemplates {
		template.Metadata.Namespace = owner.Namespace
		b.claims = append(b.claims, &claim{s, template, extend(path, "volumeClaimTemplates", strconv.Itoa(i))})
	}
	b.addEphemeral(s, owner, spec.Template.Spec, extend(path, "template", "spec"))
}

func (b *build) addEphemeral(s subject, owner metadata, pod podSpec, path []string) {
	for i, volume := range pod.Volumes {
		if template := volume.Ephemeral.Template; template != nil {
			template.Metadata.Name, template.Metadata.Namespace = volume.Name, owner.Namespace
			b.claims = append(b.claims, &claim{s, *template, extend(path, "volumes", strconv.Itoa(i), "ephemeral", "volumeClaimTemplate")})
		}
	}
}

// className returns the class that a claim names or would be given. It is empty
// for no class, and for a default class that the build does not show.
func (b *build) className(c *claim) string {
	if name, ok := c.Metadata.Annotations[annotationClass]; ok {
		return name
	}
	if c.Spec.Class != nil {
		return *c.Spec.Class
	}
	return b.defaultClass
}

// served reports whether the driver serves a claim, and whether the build shows that at all.
func (b *build) served(c *claim) (ours, known bool) {
	if driver, ok := b.drivers[c.Spec.VolumeName]; ok {
		return driver == csi.DriverName, true
	}
	class, known := b.classes[b.className(c)]
	return class.ours, known
}

func extend(path []string, more ...string) []string { return slices.Concat(path, more) }

// fieldPath spells a path as in spec.volumeClaimTemplates[0].spec.
func fieldPath(path []string, more ...string) string {
	var text strings.Builder
	for _, step := range extend(path, more...) {
		if _, err := strconv.Atoi(step); err == nil {
			text.WriteString("[" + step + "]")
		} else {
			text.WriteString("." + step)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}
