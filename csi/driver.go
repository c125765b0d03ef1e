package csi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// ChartName is the name of the driver's Helm chart, and the usual name of its
// release and of the Secret with its config.
const ChartName = "proxmox-csi-plugin"

// Driver is an installation of the driver. The zero value is the chart's
// default one, except that the config is expected in a Secret: chart values
// end up in Git and in Helm's history, so they never hold a token.
type Driver struct {
	// Namespace is [DefaultNamespace] by default.
	Namespace       string
	NamespaceLabels map[string]string
	// ConfigSecret holds a [Config] under [ConfigKey]. It is [ChartName] by default.
	ConfigSecret string
	// CA is the PEM certificate of a private CA that signs Proxmox's.
	CA []byte

	// Replicas is the number of controllers, one by default.
	Replicas int
	// Controller talks to Proxmox. Node runs on every node and mounts the
	// volumes; its memory is raised if any class is encrypted.
	Controller, Node Pods
	// AttachmentLimit is the one in the nodes' labels (see [NodeLabels]). The
	// node plugin reads it only as it starts, so a change here replaces its pods.
	AttachmentLimit int

	Classes []StorageClass
	// ExternalSecret, if set, fetches the passphrase of the encrypted classes.
	ExternalSecret *ExternalSecret
}

// Pods says where pods run and what they may use. Zero fields leave the chart's
// defaults.
type Pods struct {
	Resources    corev1.ResourceRequirements
	NodeSelector map[string]string
	Tolerations  []corev1.Toleration
}

// The chart's values. The controller's place and replicas are at the top level,
// and its resources under "plugin": the obvious keys are silently ignored.
type (
	chartValues struct {
		ConfigSecret string               `json:"existingConfigSecret"`
		ConfigKey    string               `json:"existingConfigSecretKey"`
		Replicas     int                  `json:"replicaCount,omitempty"`
		Annotations  map[string]string    `json:"podAnnotations,omitempty"`
		NodeSelector map[string]string    `json:"nodeSelector,omitempty"`
		Tolerations  []corev1.Toleration  `json:"tolerations,omitempty"`
		Volumes      []corev1.Volume      `json:"extraVolumes,omitempty"`
		Mounts       []corev1.VolumeMount `json:"extraVolumeMounts,omitempty"`
		Controller   podValues            `json:"controller,omitzero"`
		Node         podValues            `json:"node,omitzero"`
		Classes      []classValues        `json:"storageClass,omitempty"`
	}
	podValues struct {
		Plugin       pluginValues        `json:"plugin,omitzero"`
		Annotations  map[string]string   `json:"podAnnotations,omitempty"`
		NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
		Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
		Affinity     *corev1.Affinity    `json:"affinity,omitempty"`
	}
	pluginValues struct {
		Resources corev1.ResourceRequirements `json:"resources,omitzero"`
	}
	classValues struct {
		Name          string                        `json:"name"`
		Storage       string                        `json:"storage"`
		FSType        string                        `json:"fstype"`
		ReclaimPolicy string                        `json:"reclaimPolicy"`
		BindingMode   string                        `json:"volumeBindingMode"`
		Labels        map[string]string             `json:"labels,omitempty"`
		Annotations   map[string]string             `json:"annotations,omitempty"`
		MountOptions  []string                      `json:"mountOptions,omitempty"`
		Topologies    []corev1.TopologySelectorTerm `json:"allowedTopologies,omitempty"`
		Parameters    map[string]string             `json:"extraParameters,omitempty"`
	}
)

// Values returns the values for the driver's chart, classes included, or all
// that is wrong with d. The release also needs [Driver.Objects].
func (d Driver) Values() (map[string]any, error) {
	classes, classErr := d.classValues()
	values := chartValues{
		ConfigSecret: cmp.Or(d.ConfigSecret, ChartName),
		ConfigKey:    ConfigKey,
		Replicas:     d.Replicas,
		NodeSelector: d.Controller.NodeSelector,
		Tolerations:  d.Controller.Tolerations,
		Controller:   podValues{Plugin: pluginValues{d.Controller.Resources}},
		Node: podValues{
			Plugin:       pluginValues{d.Node.Resources},
			NodeSelector: d.Node.NodeSelector,
			Tolerations:  d.Node.Tolerations,
			Affinity:     labelledNodes(),
		},
		Classes: classes,
	}
	var memoryErr, replicaErr, limitErr error
	if slices.ContainsFunc(d.Classes, func(c StorageClass) bool { return c.Passphrase != nil }) {
		values.Node.Plugin.Resources, memoryErr = withLUKSMemory(d.Node.Resources)
	}
	if d.Replicas < 0 {
		replicaErr = fmt.Errorf("the driver cannot have %d controllers", d.Replicas)
	}
	if d.AttachmentLimit < 0 || d.AttachmentLimit > LastSlot {
		limitErr = fmt.Errorf("the attachment limit is %d, but a VM has room for 1 to %d volumes", d.AttachmentLimit, LastSlot)
	} else if d.AttachmentLimit > 0 {
		values.Annotations = map[string]string{"kubepve.dev/attachment-limit": itoa(d.AttachmentLimit)}
	}
	trust, trustErr := d.trust()
	if trust != nil {
		values.Volumes, values.Mounts = []corev1.Volume{trust.Volume}, []corev1.VolumeMount{trust.Mount}
		values.Controller.Annotations = trust.PodAnnotations
	}
	if err := errors.Join(classErr, memoryErr, replicaErr, limitErr, trustErr); err != nil {
		return nil, err
	}
	return runtime.DefaultUnstructuredConverter.ToUnstructured(&values)
}

// labelledNodes keeps the node plugin off a node until that has a region and a
// zone, without which the plugin exits.
func labelledNodes() *corev1.Affinity {
	var terms []corev1.NodeSelectorTerm
	for _, zone := range []string{LabelZone, LabelZoneOverride} {
		for _, region := range []string{LabelRegion, LabelRegionOverride} {
			terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: region, Operator: corev1.NodeSelectorOpExists},
				{Key: zone, Operator: corev1.NodeSelectorOpExists},
			}})
		}
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
	}}
}

func (d Driver) classValues() ([]classValues, error) {
	var (
		values   []classValues
		problems []error
		defaults []string
	)
	for i, c := range d.Classes {
		if slices.ContainsFunc(d.Classes[:i], func(earlier StorageClass) bool { return earlier.Name == c.Name }) {
			problems = append(problems, fmt.Errorf("storage class %q is listed twice", c.Name))
		}
		if c.Default {
			defaults = append(defaults, c.Name)
		}
		class, err := c.Object()
		if err != nil {
			problems = append(problems, err)
			continue
		}
		v := classValues{
			Name: class.Name, Storage: c.Storage, FSType: class.Parameters[ParamFSType],
			ReclaimPolicy: string(*class.ReclaimPolicy), BindingMode: string(*class.VolumeBindingMode),
			Labels: class.Labels, Annotations: class.Annotations,
			MountOptions: class.MountOptions, Topologies: class.AllowedTopologies, Parameters: class.Parameters,
		}
		delete(v.Parameters, ParamStorage)
		delete(v.Parameters, ParamFSType)
		values = append(values, v)
	}
	if len(defaults) > 1 {
		problems = append(problems, fmt.Errorf("storage classes %q are all the default: choose one", defaults))
	}
	return values, errors.Join(problems...)
}

func (d Driver) trust() (*Trust, error) {
	if len(d.CA) == 0 {
		return nil, nil
	}
	return NewTrust(cmp.Or(d.Namespace, DefaultNamespace), ChartName, d.CA)
}

// NamespaceObject returns the driver's namespace, labelled so that Pod Security
// admits the privileged node plugin. It is nil for kube-system, which is not
// ours to manage.
func (d Driver) NamespaceObject() (*corev1.Namespace, error) {
	const enforce = "pod-security.kubernetes.io/enforce"
	if level, ok := d.NamespaceLabels[enforce]; ok && level != "privileged" {
		return nil, fmt.Errorf("the driver's namespace cannot have %s=%s, because the node plugin is privileged", enforce, level)
	}
	if d.Namespace == metav1.NamespaceSystem {
		return nil, nil
	}
	labels := map[string]string{enforce: "privileged"}
	maps.Copy(labels, d.NamespaceLabels)
	return &corev1.Namespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(d.Namespace, DefaultNamespace), Labels: labels},
	}, nil
}

// Objects returns what the chart needs and does not make, in the order to apply
// them: the namespace, the CA's ConfigMap and the ExternalSecret.
func (d Driver) Objects() ([]*unstructured.Unstructured, error) {
	namespace, namespaceErr := d.NamespaceObject()
	trust, trustErr := d.trust()
	if err := errors.Join(namespaceErr, trustErr); err != nil {
		return nil, err
	}
	var typed []runtime.Object
	if namespace != nil {
		typed = append(typed, namespace)
	}
	if trust != nil {
		typed = append(typed, trust.ConfigMap)
	}
	var objects []*unstructured.Unstructured
	for _, object := range typed {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return nil, err
		}
		delete(fields, "spec") // both are empty, and neither is ours to set
		delete(fields, "status")
		objects = append(objects, &unstructured.Unstructured{Object: fields})
	}
	if d.ExternalSecret != nil {
		object, err := d.ExternalSecret.Object()
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}
