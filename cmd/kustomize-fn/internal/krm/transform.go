package krm

import (
	"fmt"
	"path"
	"slices"
	"strconv"

	kuberesource "k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubepve/kubepve/cluster/spec"
)

// What pvc-autoresizer reads: the first on a class, the others on a claim.
const (
	annotationAutoResize = "resize.topolvm.io/enabled"
	annotationThreshold  = "resize.topolvm.io/threshold"
	annotationIncrease   = "resize.topolvm.io/increase"
	annotationLimit      = "resize.topolvm.io/storage_limit"
)

// transform applies the rules to every claim. Where several match, the last
// one that has a class, and the last one that has autoResize, count.
func (b *build) transform(rules []spec.ClaimRule) {
	for i, rule := range rules {
		if _, known := b.classes[rule.StorageClass]; rule.StorageClass != "" && !known {
			b.file.warn(fmt.Sprintf("spec.function.claims[%d].storageClass", i),
				"neither this file nor the build has a class %s; claims stay Pending unless the cluster has", rule.StorageClass)
		}
	}
	for _, c := range b.claims {
		var want spec.ClaimRule
		for _, rule := range rules {
			if !matches(rule, c.Metadata) {
				continue
			}
			if rule.StorageClass != "" {
				want.StorageClass = rule.StorageClass
			}
			if rule.AutoResize != nil {
				want.AutoResize = rule.AutoResize
			}
		}
		if want.StorageClass != "" {
			c.setClass(want.StorageClass)
		}
		if want.AutoResize != nil {
			c.annotate(annotationThreshold, want.AutoResize.Threshold)
			c.annotate(annotationIncrease, want.AutoResize.Increase)
			c.annotate(annotationLimit, want.AutoResize.Limit.Quantity())
			b.warnIfStuck(c, want.AutoResize.Limit)
		}
	}
}

func matches(rule spec.ClaimRule, claim metadata) bool {
	for name, want := range rule.MatchLabels {
		if got, ok := claim.Labels[name]; !ok || got != want {
			return false
		}
	}
	return matchesAny(rule.Names, claim.Name) && matchesAny(rule.Namespaces, claim.namespace())
}

func matchesAny(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // package spec has checked the patterns
		return matched
	})
}

func (c *claim) setClass(name string) {
	if _, ok := c.Metadata.Annotations[annotationClass]; ok && c.Spec.VolumeName == "" {
		c.annotate(annotationClass, name)
	}
	switch has := c.Spec.Class; {
	case has != nil && *has == name:
	case c.Spec.VolumeName != "" || (has != nil && *has == ""):
		// With another class than its volume's, the claim would never bind.
		c.warn(fieldPath(c.path, "spec", "storageClassName"), "left as it is, not set to %s, because the claim asks for a volume that already exists", name)
	default:
		c.Spec.Class = &name
		c.set(name, "spec", "storageClassName")
	}
}

func (c *claim) annotate(name, value string) {
	if value == "" || c.Metadata.Annotations[name] == value {
		return
	}
	if c.Metadata.Annotations == nil {
		c.Metadata.Annotations = map[string]string{}
	}
	c.Metadata.Annotations[name] = value
	c.set(value, "metadata", "annotations", name)
}

// warnIfStuck says why pvc-autoresizer would pass over a claim, which it does silently.
func (b *build) warnIfStuck(c *claim, limit spec.Size) {
	const never = "pvc-autoresizer will never grow this claim, because "
	name := b.className(c)
	request, err := kuberesource.ParseQuantity(c.Spec.Resources.Requests["storage"])
	if class, known := b.classes[name]; known && !class.autoResize {
		c.warn(fieldPath(c.path, "spec", "storageClassName"), never+"class %s has not opted in; give the class autoResize: true", name)
	} else if c.Spec.VolumeMode == "Block" {
		c.warn(fieldPath(c.path, "spec", "volumeMode"), never+"it has no filesystem")
	} else if err == nil && request.CmpInt64(int64(limit)) >= 0 {
		c.warn(fieldPath(c.path, "spec", "resources", "requests", "storage"), never+"it already asks for %s and the limit is %s", &request, limit)
	}
}

// set writes a string below the claim. The comments around it stay, and a new
// field goes last in its mapping.
func (c *claim) set(value string, below ...string) {
	steps := extend(c.path, below...)
	// A change to an anchored node would also show wherever its alias stands.
	if usesAnchors(c.node.YNode()) {
		if err := c.node.DeAnchor(); err != nil {
			c.fail(fieldPath(steps), "expanding the resource's YAML anchors: %v", err)
			return
		}
	}
	node := c.node.YNode()
	for _, step := range steps {
		node = descend(node, step)
	}
	node.SetString(value)
	if yaml.IsValueNonString(value) {
		node.Style = yaml.DoubleQuotedStyle
	}
}

func usesAnchors(node *yaml.Node) bool {
	return node.Anchor != "" || node.Alias != nil || node.Tag == yaml.MergeTag || slices.ContainsFunc(node.Content, usesAnchors)
}

// descend returns a list's element or a mapping's field, and adds a field that is missing.
func descend(node *yaml.Node, step string) *yaml.Node {
	if i, err := strconv.Atoi(step); err == nil {
		return node.Content[i]
	}
	if node.Kind != yaml.MappingNode { // it is null, or was just added
		node.Kind, node.Tag, node.Value = yaml.MappingNode, yaml.NodeTagMap, ""
	}
	for i := 0; i < len(node.Content); i += 2 {
		if node.Content[i].Value == step {
			return node.Content[i+1]
		}
	}
	value := &yaml.Node{}
	node.Content = append(node.Content, yaml.NewStringRNode(step).YNode(), value)
	return value
}
