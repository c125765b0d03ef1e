package krm

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
)

// fields is a part of an object whose Go type belongs to another project.
type fields = map[string]any

func newObject(apiVersion, kind, namespace, name string, body fields) *unstructured.Unstructured {
	object := fields{"apiVersion": apiVersion, "kind": kind, "metadata": fields{"name": name, "namespace": namespace}}
	maps.Copy(object, body)
	return &unstructured.Unstructured{Object: object}
}

// fluxRelease returns a HelmRelease and its source. The release has the name
// and the place that apply would give it, so either can take over from the other.
func fluxRelease(a addons.Addon, settings spec.Function) ([]*unstructured.Unstructured, error) {
	if err := checkPublishable(a.Chart, "Flux"); err != nil {
		return nil, err
	}
	source := fields{"url": strings.TrimSuffix(a.Chart.Repository, "/"), "interval": "1h"}
	if strings.HasPrefix(a.Chart.Repository, "oci://") {
		source["type"] = "oci"
	}
	install, upgrade := fields{"crds": "CreateReplace"}, fields{"crds": "CreateReplace"}
	if !a.CNI {
		// Flux remedies a failure by uninstalling or rolling back.
		install["remediation"] = fields{"retries": int64(3), "remediateLastFailure": a.Atomic}
		upgrade["remediation"] = fields{"retries": int64(3), "remediateLastFailure": true}
	}
	release := newObject("helm.toolkit.fluxcd.io/v2", "HelmRelease", settings.Namespace, a.Name, fields{"spec": fields{
		"releaseName": a.Name, "targetNamespace": a.Namespace, "storageNamespace": a.Namespace,
		"interval": "10m", "timeout": spec.Duration(a.Timeout).String(),
		"chart": fields{"spec": fields{
			"chart": a.Chart.Name, "version": a.Chart.Version, "sourceRef": fields{"kind": "HelmRepository", "name": a.Name},
		}},
		"install": install, "upgrade": upgrade, "values": a.Values,
	}})
	if a.CNI {
		release.SetAnnotations(map[string]string{"kustomize.toolkit.fluxcd.io/prune": "disabled"})
	}
	repository := newObject("source.toolkit.fluxcd.io/v1", "HelmRepository", settings.Namespace, a.Name, fields{"spec": source})
	return []*unstructured.Unstructured{repository, release}, nil
}

// argoApplication returns an Application for the cluster that Argo CD runs in.
// It has no finalizer, so deleting it leaves the add-on running.
func argoApplication(a addons.Addon, settings spec.Function) ([]*unstructured.Unstructured, error) {
	if err := checkPublishable(a.Chart, "Argo CD"); err != nil {
		return nil, err
	}
	application := newObject("argoproj.io/v1alpha1", "Application", settings.Namespace, a.Name, fields{"spec": fields{
		"project": settings.Project,
		"source": fields{
			// Argo CD takes a registry of charts without a scheme.
			"repoURL": strings.TrimSuffix(strings.TrimPrefix(a.Chart.Repository, "oci://"), "/"),
			"chart":   a.Chart.Name, "targetRevision": a.Chart.Version,
			"helm": fields{"releaseName": a.Name, "valuesObject": a.Values},
		},
		"destination": fields{"server": "https://kubernetes.default.svc", "namespace": a.Namespace},
		"syncPolicy": fields{
			"automated":   fields{"prune": !a.CNI, "selfHeal": true},
			"syncOptions": []any{"ServerSideApply=true"},
		},
	}})
	return []*unstructured.Unstructured{application}, nil
}

// checkPublishable refuses a chart that an object in Git cannot point at.
func checkPublishable(source addons.Chart, tool string) error {
	if source.Path != "" {
		return fmt.Errorf("%s cannot fetch a chart from a local path; name a repository, or use the output manifests", tool)
	}
	repository, err := url.Parse(source.Repository)
	if err != nil {
		return errors.New("the repository is not a URL") // the parser's message would quote a password
	}
	if repository.User != nil {
		return fmt.Errorf("the repository's URL holds a login, which would be written out; give the login to %s instead", tool)
	}
	return nil
}

// valuesConfigMap returns a chart's values under the key that Flux's valuesFrom reads.
func valuesConfigMap(a addons.Addon) ([]*unstructured.Unstructured, error) {
	text, err := yaml.Marshal(a.Values)
	if err != nil {
		return nil, fmt.Errorf("writing the values: %w", err)
	}
	values := newObject("v1", "ConfigMap", a.Namespace, a.Name+"-values", fields{"data": fields{"values.yaml": string(text)}})
	return []*unstructured.Unstructured{values}, nil
}
