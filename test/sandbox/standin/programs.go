package standin

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// programName is the last element of an image's name.
type programName string

const (
	ciliumAgent    programName = "cilium"
	ciliumOperator programName = "operator-generic"
	ciliumCertgen  programName = "certgen"
	calico         programName = "node" // calico/node
	flannel        programName = "flannel"
	kubeProxy      programName = "kube-proxy"
	talosCCM       programName = "talos-cloud-controller-manager"
	proxmoxCCM     programName = "proxmox-cloud-controller-manager"
	csiController  programName = "proxmox-csi-controller"
	csiNodePlugin  programName = "proxmox-csi-node"
)

// program is a container that a stand-in plays. It holds what the real one
// reads when it starts, so a changed Secret or label needs a restart here too.
type program struct {
	name            programName
	node, namespace string

	// controllers are a cloud controller's.
	controllers []string
	// cloud is the Proxmox cloud controller's or the driver's configuration.
	cloud *cloudConfig
	// publishesCapacity is a flag of the driver's provisioner.
	publishesCapacity bool
	// attachmentLimit is the node plugin's.
	attachmentLimit int32
}

// startProgram returns nil for a pod that runs nothing known, and an error
// where the real program would exit.
func (s *StandIns) startProgram(v *view, m Machine, pod *corev1.Pod) (*program, error) {
	for _, c := range pod.Spec.Containers {
		if brokenFlag(c) {
			return nil, errors.New("unknown flag: --broken")
		}
		name, _ := splitImage(c.Image)
		p := &program{name: programName(name), node: m.Name, namespace: pod.Namespace, controllers: strings.Split(flag(c, "--controllers"), ",")}
		var err error
		switch p.name {
		case ciliumCertgen, flannel, kubeProxy, talosCCM:
		case calico:
			if !strings.Contains(c.Image, "calico/") {
				continue
			}
		case ciliumAgent, ciliumOperator:
			err = checkCilium(v, m, c)
		case proxmoxCCM, csiController:
			p.cloud, err = loadCloudConfig(c, s.containerFiles(pod, c))
			p.publishesCapacity = slices.ContainsFunc(pod.Spec.Containers, func(sidecar corev1.Container) bool {
				return slices.Contains(sidecar.Args, "--enable-capacity")
			})
		case csiNodePlugin:
			err = p.readNode(s.caches.nodes.get("", m.Name))
		default:
			continue
		}
		return p, err
	}
	return nil, nil
}

func checkCilium(v *view, m Machine, c corev1.Container) error {
	if m.Talos == nil {
		return nil
	}
	if sc := c.SecurityContext; sc != nil && sc.Capabilities != nil && slices.Contains(sc.Capabilities.Add, "SYS_MODULE") {
		return errors.New("unable to apply caps: operation not permitted (Talos withholds SYS_MODULE)")
	}
	switch host, port := env(c, "KUBERNETES_SERVICE_HOST"), env(c, "KUBERNETES_SERVICE_PORT"); {
	case host == "" && v.on(m.Name, kubeProxy) == nil:
		return errors.New("cannot reach the API server's service address without kube-proxy")
	case (host == "localhost" || host == "127.0.0.1") && port != strconv.Itoa(m.Talos.KubePrismPort):
		return fmt.Errorf("cannot reach the API server at %s:%s: KubePrism does not listen there", host, port)
	}
	return nil
}

func splitImage(image string) (name, tag string) {
	image, _, _ = strings.Cut(image, "@")
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}

// brokenImage and brokenFlag let a values file or a machine config make a
// rollout fail.
func brokenImage(c corev1.Container) bool {
	_, tag := splitImage(c.Image)
	return tag == "broken"
}

func brokenFlag(c corev1.Container) bool {
	return slices.ContainsFunc(slices.Concat(c.Command, c.Args), func(arg string) bool { return strings.HasPrefix(arg, "--broken") })
}

// flag returns the last value of a --name=value argument.
func flag(c corev1.Container, name string) string {
	for _, arg := range slices.Backward(c.Args) {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return value
		}
	}
	return ""
}

func env(c corev1.Container, name string) string {
	for _, variable := range c.Env {
		if variable.Name == name {
			return variable.Value
		}
	}
	return ""
}
