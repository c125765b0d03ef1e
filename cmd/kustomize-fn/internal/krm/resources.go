package krm

import (
	"cmp"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// These types hold the few fields that the transformer and the validator read.
// Numbers are strings, so that a placeholder such as ${replicas} is no error.

type metadata struct {
	Name        string            `yaml:"name"`
	Namespace   string            `yaml:"namespace"`
	Labels      map[string]string `yaml:"labels"`
	Annotations map[string]string `yaml:"annotations"`
}

// namespace is where kubectl would put the object.
func (m metadata) namespace() string { return cmp.Or(m.Namespace, "default") }

// resource is an object or a template with the given spec.
type resource[Spec any] struct {
	Metadata metadata `yaml:"metadata"`
	Spec     Spec     `yaml:"spec"`
}

// list keeps a null element, which the decoder would drop, so that its indexes
// are those of the resource.
type list[T any] []T

func (l *list[T]) UnmarshalYAML(node *yaml.Node) error {
	var elements []*T
	err := node.Decode(&elements)
	for _, element := range elements {
		*l = append(*l, *cmp.Or(element, new(T)))
	}
	return err
}

type storageClass struct {
	Metadata    metadata          `yaml:"metadata"`
	Provisioner string            `yaml:"provisioner"`
	Parameters  map[string]string `yaml:"parameters"`
	Expandable  string            `yaml:"allowVolumeExpansion"`
}

type volumeSpec struct {
	AccessModes []string `yaml:"accessModes"`
	CSI         struct {
		Driver string `yaml:"driver"`
	} `yaml:"csi"`
}

type claimSpec struct {
	AccessModes []string `yaml:"accessModes"`
	// Class is nil for the default class, and empty for none.
	Class      *string `yaml:"storageClassName"`
	VolumeName string  `yaml:"volumeName"`
	VolumeMode string  `yaml:"volumeMode"`
	Resources  struct {
		Requests map[string]string `yaml:"requests"`
	} `yaml:"resources"`
}

// sharedMode returns the access mode, if any, that lets several nodes mount a volume.
func sharedMode(modes []string) string {
	for _, mode := range []string{"ReadWriteMany", "ReadOnlyMany"} {
		if slices.Contains(modes, mode) {
			return mode
		}
	}
	return ""
}

type podSpec struct {
	Volumes list[struct {
		Name  string `yaml:"name"`
		Claim struct {
			Name string `yaml:"claimName"`
		} `yaml:"persistentVolumeClaim"`
		Ephemeral struct {
			Template *resource[claimSpec] `yaml:"volumeClaimTemplate"`
		} `yaml:"ephemeral"`
	}] `yaml:"volumes"`
}

// workloadSpec is the spec of any kind that runs pods.
type workloadSpec struct {
	Replicas    string `yaml:"replicas"`
	Parallelism string `yaml:"parallelism"`
	Completions string `yaml:"completions"`
	Strategy    struct {
		Type          string `yaml:"type"`
		RollingUpdate struct {
			MaxSurge string `yaml:"maxSurge"`
		} `yaml:"rollingUpdate"`
	} `yaml:"strategy"`
	Template struct {
		Spec podSpec `yaml:"spec"`
	} `yaml:"template"`
	ClaimTemplates list[resource[claimSpec]] `yaml:"volumeClaimTemplates"`
}

type cronJobSpec struct {
	Job resource[workloadSpec] `yaml:"jobTemplate"`
}

type autoscalerSpec struct {
	MaxReplicas string `yaml:"maxReplicas"`
	Target      struct {
		Kind string `yaml:"kind"`
		Name string `yaml:"name"`
	} `yaml:"scaleTargetRef"`
}

type externalSecretSpec struct {
	Target struct {
		Name string `yaml:"name"`
	} `yaml:"target"`
}
