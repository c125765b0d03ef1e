package state

import (
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/talos"
)

// Part is a piece of Kubernetes that has a version of its own.
type Part struct {
	Name    string
	Version func(*talos.KubernetesVersions) *string
	// Component is empty for the parts that are no static pod.
	Component kube.Component
}

// In returns the part's version in a config.
func (p Part) In(config talos.Config) string { return *p.Version(new(config.Kubernetes())) }

// The parts that are no static pod.
const (
	ProxyPart   = "kube-proxy"
	KubeletPart = "kubelet"
)

// Parts is in the order of an upgrade: nothing may be newer than the API server.
var Parts = []Part{
	{"kube-apiserver", func(v *talos.KubernetesVersions) *string { return &v.APIServer }, kube.APIServer},
	{"kube-controller-manager", func(v *talos.KubernetesVersions) *string { return &v.ControllerManager }, kube.ControllerManager},
	{"kube-scheduler", func(v *talos.KubernetesVersions) *string { return &v.Scheduler }, kube.Scheduler},
	{ProxyPart, func(v *talos.KubernetesVersions) *string { return &v.Proxy }, ""},
	{KubeletPart, func(v *talos.KubernetesVersions) *string { return &v.Kubelet }, ""},
}

// The names of the steps that are about the whole cluster.
const (
	BootstrapStep  = "bootstrap"
	RestoreStep    = "restore"
	ManifestsStep  = "talos-manifests"
	KubernetesStep = "kubernetes"
)
