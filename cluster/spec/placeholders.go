package spec

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// placeholderSyntax also matches ${shell} variables and {{escaped}} braces, to pass over them whole.
var placeholderSyntax = regexp.MustCompile(`\$\{\w+\}|\{\{[A-Za-z]+\}\}|\{[A-Za-z]+\}`)

// placeholders maps each placeholder, with its braces, to its value.
type placeholders map[string]string

// hostMark stands for {host} until a node is placed.
const hostMark = "{host}"

func (p placeholders) expand(text string) string {
	return placeholderSyntax.ReplaceAllStringFunc(text, func(match string) string {
		if value, ok := p[match]; ok {
			return value
		}
		if strings.HasPrefix(match, "{{") {
			return match[1 : len(match)-1]
		}
		return match
	})
}

// expand fills in the placeholders of a field, and reports those that have no value there.
func (c *checker) expand(field, text string, p placeholders) string {
	for _, match := range placeholderSyntax.FindAllString(text, -1) {
		if match[0] == '$' || match[1] == '{' {
			continue
		}
		switch value, known := p[match]; {
		case !known:
			c.fail(field, "%s is no placeholder here; there are %s", match, strings.Join(sortedKeys(p), " "))
		case value == "" && slices.Contains([]string{"{domain}", "{environment}"}, match):
			c.fail(field, "%s needs spec.%s", match, strings.Trim(match, "{}"))
		}
	}
	return p.expand(text)
}

// label expands and checks one Kubernetes label.
func (c *checker) label(field, key, value string, p placeholders) string {
	if !labelKey.allows(key) {
		c.fail(field, "the key must be %s", labelKey.want)
	}
	value = c.expand(field, value, p)
	c.matches(field, strings.ReplaceAll(value, hostMark, "host"), labelValue)
	if key == attachmentLabel {
		if limit, err := strconv.Atoi(value); err != nil || limit < 1 || limit > maxAttachments {
			c.fail(field, "the attachment limit is %q, but a VM has room for 1 to %d volumes", value, maxAttachments)
		}
	}
	return value
}

func (s ProxmoxCSISpec) placeholders(node, host string) placeholders {
	return placeholders{"{node}": node, "{host}": host, "{region}": s.Proxmox.Region}
}

// LabelsFor returns NodeLabels for a node on a host, with their placeholders filled in.
func (s ProxmoxCSISpec) LabelsFor(node, host string) map[string]string {
	values := s.placeholders(node, host)
	labels := make(map[string]string, len(s.NodeLabels))
	for key, value := range s.NodeLabels {
		labels[key] = values.expand(value)
	}
	return labels
}

// topologyLabels are those from which the CSI driver learns where a node is.
var topologyLabels = []string{
	"topology.kubernetes.io/region", "topology.kubernetes.io/zone",
	"topology.proxmox.sinextra.dev/region", "topology.proxmox.sinextra.dev/node",
}

func (s ProxmoxCSISpec) checkNodeLabels(c *checker) {
	for _, key := range sortedKeys(s.NodeLabels) {
		c.label(child("spec.nodeLabels", key), key, s.NodeLabels[key], s.placeholders("node", "host"))
		if slices.Contains(topologyLabels, key) {
			c.fail(child("spec.nodeLabels", key), "this label follows the node's VM, since another value would leave its volumes no node")
		}
	}
}
