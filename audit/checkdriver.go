package audit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/topology"
)

func (s *survey) nodePlugins() []program {
	return s.programs("proxmox-csi-node", csi.ChartName+"-node")
}

func (p program) isReady() bool { return p.pod.DeletionTimestamp == nil && isPodReady(p.pod) }

func isPodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func checkDriverRuns(e *examination) {
	controllers := e.programs("proxmox-csi-controller", csi.ChartName+"-controller")
	if len(controllers)+len(e.volumes)+len(e.classes) == 0 && e.blind(e.driver.err) {
		return
	}
	if !slices.ContainsFunc(controllers, program.isReady) {
		f := e.notRunning("controller", "the driver's controller does not run, so no volume can be made, attached or detached", controllers)
		if driver := e.driver.value; driver != nil && driver.ScaledToZero {
			f.Evidence = []string{fmt.Sprintf("Deployment %s/%s is scaled to zero", driver.Namespace, driver.Controller)}
			f.Mend = e.commands.Kubectl("scale", "deployment", "-n", driver.Namespace, driver.Controller, "--replicas", "1")
		} else if errors.Is(e.driver.err, csi.ErrNotInstalled) {
			f.Evidence = append(f.Evidence, e.driver.err.Error())
		}
		e.found(f)
	}

	const summary = "the driver's node plugin does not run, so no volume can be mounted"
	plugins, onNode := e.nodePlugins(), map[string][]program{}
	if !slices.ContainsFunc(plugins, program.isReady) {
		e.found(e.notRunning("node-plugin", summary, plugins))
		return
	}
	for _, p := range plugins {
		onNode[p.pod.Spec.NodeName] = append(onNode[p.pod.Spec.NodeName], p)
	}
	for _, n := range e.nodes {
		wanted := n.hasDriver || n.attached > 0 || len(onNode[n.Name]) > 0
		if wanted && n.isReady() && !slices.ContainsFunc(onNode[n.Name], program.isReady) {
			e.found(e.notRunning("node-plugin/"+n.Name, summary+" on the node", onNode[n.Name]))
		}
	}
}

func (s *survey) notRunning(subject, summary string, found []program) Finding {
	f := Finding{
		Severity: Error, Subject: subject, Summary: summary, Evidence: []string{"it has no pod"},
		Mend: s.commands.Kubectl("get", "deployments,daemonsets", "-A", "-l", "app.kubernetes.io/name="+csi.ChartName),
	}
	if len(found) > 0 {
		pod := found[0].pod
		f.Evidence = []string{fmt.Sprintf("pod %s/%s is not Ready", pod.Namespace, pod.Name)}
		f.Mend = s.commands.Kubectl("describe", "pod", "-n", pod.Namespace, pod.Name)
	}
	return f
}

// checkDriverRegion finds regions that are in use and that the driver's config lacks.
// The config is what is wrong: handles and provider IDs cannot be changed.
func checkDriverRegion(e *examination) {
	driver := e.driver.value
	if e.blind(e.driver.err) {
		e.blind(e.regionMismatch())
		return
	}
	volumes := map[string]int{e.region: 0}
	for _, v := range e.volumes {
		volumes[v.handle.Region]++
	}
	var configured []string
	for _, connection := range driver.Config.Clusters {
		configured = append(configured, fmt.Sprintf("%q", connection.Region))
		delete(volumes, connection.Region)
	}
	delete(volumes, "")
	if _, lacking := volumes[e.region]; !lacking {
		e.blind(e.regionMismatch())
	}
	kind, name := "Secret", driver.SecretName
	if name == "" {
		kind, name = "Deployment", driver.Controller
	}
	for _, region := range slices.Sorted(maps.Keys(volumes)) {
		nodes := slices.DeleteFunc(slices.Clone(e.nodes), func(n *node) bool { return topology.NodeRegion(n.Node) != region })
		e.found(Finding{
			Severity: Error, Subject: region, Summary: "the driver's config lacks a region that is in use, so it can attach no volume there",
			Evidence: []string{
				fmt.Sprintf("the config in %s %s/%s has only %s", kind, driver.Namespace, name, words.List(configured, "and")),
				fmt.Sprintf("%s and %s are in %q", words.Count(len(nodes), "node"), words.Count(volumes[region], "volume"), region),
				"put that region in the config and restart the controller, and leave the Nodes' labels; for a cluster from a file, apply does that",
			},
			Mend: e.commands.Kubectl("edit", strings.ToLower(kind), "-n", driver.Namespace, name),
		})
	}
}
