package addons

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// The controllers that a cloud controller manager can run.
const (
	initialiseNodes     = "cloud-node"
	deleteNodes         = "cloud-node-lifecycle"
	approveCertificates = "node-csr-approval"
)

// cloudValues has the keys of both cloud controllers' charts; those from
// ConfigSecret on are the Proxmox one's alone.
type cloudValues struct {
	Controllers  []string            `json:"enabledControllers"`
	NodeSelector map[string]string   `json:"nodeSelector"`
	Tolerations  []corev1.Toleration `json:"tolerations"`

	ConfigSecret string               `json:"existingConfigSecret,omitempty"`
	ConfigKey    string               `json:"existingConfigSecretKey,omitempty"`
	Volumes      []corev1.Volume      `json:"extraVolumes,omitempty"`
	Mounts       []corev1.VolumeMount `json:"extraVolumeMounts,omitempty"`
	Annotations  map[string]string    `json:"podAnnotations,omitempty"`
}

func newCloudValues(controllers ...string) cloudValues {
	return cloudValues{Controllers: controllers, NodeSelector: onControlPlanes(), Tolerations: tolerate(controlPlane, uninitialized)}
}

func (b *builder) talosCCM(settings spec.Addon) {
	const field = "spec.addons.talosCCM"
	values, err := plainValues(newCloudValues(initialiseNodes, approveCertificates))
	b.fail(field, err)
	b.add(field, settings, Addon{Name: TalosCCM, Namespace: metav1.NamespaceSystem, Values: values})
}

func (b *builder) proxmoxCCM(settings spec.Addon) {
	const field = "spec.addons.proxmoxCCM"
	a := Addon{Name: ProxmoxCCM, Namespace: metav1.NamespaceSystem}
	a.Credential = &Credential{
		Name: "ccm", Namespace: a.Namespace, Secret: a.Name,
		Config: csi.Config{Clusters: []csi.Connection{b.connection}},
	}
	v := newCloudValues(initialiseNodes, deleteNodes)
	if b.runs(TalosCCM, initialiseNodes) {
		v.Controllers = []string{deleteNodes}
	}
	v.ConfigSecret, v.ConfigKey = a.Credential.Secret, csi.ConfigKey
	if len(b.ca) > 0 {
		trust, err := csi.NewTrust(a.Namespace, a.Name, b.ca)
		if err != nil {
			b.fail(field, err)
			return
		}
		v.Volumes, v.Mounts, v.Annotations = []corev1.Volume{trust.Volume}, []corev1.VolumeMount{trust.Mount}, trust.PodAnnotations
		a.Objects = append(a.Objects, b.object(field, trust.ConfigMap))
	}
	var err error
	a.Values, err = plainValues(v)
	b.fail(field, err)
	b.add(field, settings, a)

	if b.runs(TalosCCM, initialiseNodes) && b.runs(ProxmoxCCM, initialiseNodes) {
		b.problem(field+".values.enabledControllers",
			"both cloud controllers would initialise nodes; take %s out here, or out of talosCCM's enabledControllers", initialiseNodes)
	}
}

// runs reports whether a cloud controller manager is on and, with the user's
// values counted, runs the given controller.
func (b *builder) runs(manager, controller string) bool {
	a, _ := b.set.Find(manager)
	controllers, _, _ := unstructured.NestedStringSlice(a.Values, "enabledControllers")
	return slices.Contains(controllers, controller)
}

func (b *builder) object(field string, typed any) *unstructured.Unstructured {
	fields, err := plainValues(typed)
	b.fail(field, err)
	return &unstructured.Unstructured{Object: fields}
}
