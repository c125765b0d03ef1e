package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// ErrNotInstalled is returned by [Find] for a cluster without the driver.
var ErrNotInstalled = errors.New("the Proxmox CSI driver is not installed")

// Installation is the driver as a cluster runs it.
type Installation struct {
	Namespace string
	// Controller names the controller's Deployment. It is empty if the caller
	// may read the config but not the Deployment.
	Controller string
	// ScaledToZero says that the Deployment asks for no pod.
	ScaledToZero bool
	// SecretName and SecretKey locate the config. They are empty if it is not
	// in a Secret.
	SecretName, SecretKey string
	// Config has the contents of token files in place of their paths.
	Config Config
	// CA holds, as PEM, the certificates mounted for the controller to trust.
	CA []byte
	// CAHidden says that the caller may not read some of them.
	CAHidden bool
}

// Find returns the driver's config, however the driver was installed: it finds
// the controller by its image and reads what that mounts. A caller who may not
// list Deployments gets the Secret that the chart makes by default, if there is
// one that it may read.
func Find(ctx context.Context, kube kubernetes.Interface) (*Installation, error) {
	list, err := kube.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		if found := findByName(ctx, kube); found != nil {
			return found, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("looking for the CSI driver's controller: %w", err)
	}
	var found []*appsv1.Deployment
	for i := range list.Items {
		if controllerContainer(&list.Items[i]) != nil {
			found = append(found, &list.Items[i])
		}
	}
	if len(found) > 1 {
		// One that is scaled to zero has been replaced by another.
		running := slices.DeleteFunc(slices.Clone(found), scaledToZero)
		if len(running) != 1 {
			return nil, fmt.Errorf("both %s/%s and %s/%s are controllers of the CSI driver: give the Proxmox endpoint and token yourself",
				found[0].Namespace, found[0].Name, found[1].Namespace, found[1].Name)
		}
		found = running
	}
	if len(found) == 0 {
		return nil, ErrNotInstalled
	}
	installation, err := readController(ctx, kube, found[0])
	if err != nil {
		return nil, fmt.Errorf("reading the config of the CSI controller %s/%s: %w", found[0].Namespace, found[0].Name, err)
	}
	return installation, nil
}

// ReadConfig reads the config in a Secret, under [ConfigKey] or its only key.
func ReadConfig(ctx context.Context, kube kubernetes.Interface, namespace, name string) (Config, error) {
	secret, err := kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Config{}, fmt.Errorf("reading the driver's config from Secret %s/%s: %w", namespace, name, err)
	}
	data, ok := secret.Data[ConfigKey]
	if len(secret.Data) == 1 {
		for _, data = range secret.Data {
			ok = true
		}
	}
	if !ok {
		return Config{}, fmt.Errorf("Secret %s/%s has no key %s", namespace, name, ConfigKey)
	}
	config, err := ParseConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("reading Secret %s/%s: %w", namespace, name, err)
	}
	return config, nil
}

func findByName(ctx context.Context, kube kubernetes.Interface) *Installation {
	for _, namespace := range []string{DefaultNamespace, metav1.NamespaceSystem} {
		config, err := ReadConfig(ctx, kube, namespace, ChartName)
		if err != nil {
			continue
		}
		found := &Installation{Namespace: namespace, SecretName: ChartName, SecretKey: ConfigKey, Config: config}
		ca, err := kube.CoreV1().ConfigMaps(namespace).Get(ctx, caName(ChartName), metav1.GetOptions{})
		if found.CAHidden = apierrors.IsForbidden(err); err == nil {
			found.CA = []byte(ca.Data[caKey])
		}
		return found
	}
	return nil
}

func scaledToZero(d *appsv1.Deployment) bool { return d.Spec.Replicas != nil && *d.Spec.Replicas == 0 }

func controllerContainer(d *appsv1.Deployment) *corev1.Container {
	containers := d.Spec.Template.Spec.Containers
	for i, c := range containers {
		// A mirror may rename the image, but the chart still names the container.
		if strings.Contains(c.Image, "proxmox-csi-controller") || strings.HasSuffix(c.Name, ChartName+"-controller") {
			return &containers[i]
		}
	}
	return nil
}

func readController(ctx context.Context, kube kubernetes.Interface, d *appsv1.Deployment) (*Installation, error) {
	container := controllerContainer(d)
	mounts := mountReader{kube: kube, namespace: d.Namespace, volumes: d.Spec.Template.Spec.Volumes, mounts: container.VolumeMounts}
	file, err := mounts.file(ctx, cmp.Or(flagValue(slices.Concat(container.Command, container.Args), "cloud-config"), "/etc/proxmox/"+ConfigKey))
	if err != nil {
		return nil, err
	}
	found := &Installation{Namespace: d.Namespace, Controller: d.Name, ScaledToZero: scaledToZero(d), SecretName: file.secret, SecretKey: file.key}
	if found.Config, err = ParseConfig(file.data); err != nil {
		return nil, err
	}
	for i := range found.Config.Clusters {
		if err := inlineTokenFiles(ctx, mounts, &found.Config.Clusters[i]); err != nil {
			return nil, err
		}
	}
	trusted := []string{trustDir}
	for _, env := range container.Env {
		if (env.Name == "SSL_CERT_FILE" || env.Name == "SSL_CERT_DIR") && env.Value != "" {
			trusted = append(trusted, strings.Split(env.Value, ":")...)
		}
	}
	for _, at := range trusted {
		files, err := mounts.under(ctx, at)
		// The config is of use without the CA, which the caller may have itself.
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		found.CAHidden = found.CAHidden || err != nil
		for _, f := range files {
			found.CA = append(append(found.CA, f.data...), '\n')
		}
	}
	return found, nil
}

func inlineTokenFiles(ctx context.Context, mounts mountReader, c *Connection) error {
	if c.TokenIDFile != "" {
		file, err := mounts.file(ctx, c.TokenIDFile)
		if err != nil {
			return err
		}
		c.TokenID, c.TokenIDFile = strings.TrimSpace(string(file.data)), ""
	}
	if c.TokenSecretFile != "" {
		file, err := mounts.file(ctx, c.TokenSecretFile)
		if err != nil {
			return err
		}
		c.TokenSecret, c.TokenSecretFile = Secret(strings.TrimSpace(string(file.data))), ""
	}
	return nil
}

func flagValue(args []string, name string) string {
	for i, arg := range args {
		flag, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case flag != name:
		case joined:
			return value
		case i+1 < len(args):
			return args[i+1]
		}
	}
	return ""
}
