package audit

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/util/cert"
)

// bundle is the PEM certificates that one party trusts.
type bundle struct {
	subject, purpose, cure, mend string
	reading[[]byte]
}

// readKubernetesCAs reads the ConfigMap in which the API server publishes its CAs.
func (s *survey) readKubernetesCAs(ctx context.Context) []bundle {
	const name = "extension-apiserver-authentication"
	found, err := s.client.kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return []bundle{{reading: reading[[]byte]{err: fmt.Errorf("reading the CAs of Kubernetes: %w", err)}}}
	}
	of := func(subject, purpose, key string) bundle {
		return bundle{
			subject, purpose, "rotate it on the control planes", s.commands.Kubectl("get", "configmap", "-n", metav1.NamespaceSystem, name, "-o", "yaml"),
			reading[[]byte]{value: []byte(found.Data[key])},
		}
	}
	return []bundle{
		of("kubernetes", "the CA of Kubernetes", "client-ca-file"),
		of("aggregator", "the CA of the API server's aggregation layer", "requestheader-client-ca-file"),
	}
}

func (s *survey) proxmoxCA(role, namespace string, pem reading[[]byte]) bundle {
	return bundle{
		subjectOf(role), "the Proxmox CA that " + role + " trusts",
		"mount a host's present /etc/pve/pve-root-ca.pem in its pods; for a cluster from a file, set proxmox.caFile and apply",
		s.commands.Kubectl("get", "configmaps", "-n", namespace), pem,
	}
}

// readMountedCA returns the ConfigMaps that a pod mounts, one after another.
func (s *survey) readMountedCA(ctx context.Context, pod *corev1.Pod) (pem []byte, _ error) {
	for _, mount := range pod.Spec.Volumes {
		if mount.ConfigMap == nil {
			continue
		}
		found, err := s.client.kube.CoreV1().ConfigMaps(pod.Namespace).Get(ctx, mount.ConfigMap.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		for _, text := range found.Data {
			pem = append(pem, text+"\n"...)
		}
	}
	return pem, nil
}

func checkCertificates(e *examination) {
	bundles := e.setup.kubernetesCAs
	if driver := e.driver.value; !e.blind(e.driver.err) && !e.connection(driver.Config).Insecure {
		if driver.CAHidden {
			e.blind(errors.New("the ConfigMap or Secret with the CA that the driver trusts may not be read"))
		}
		bundles = append(bundles, e.proxmoxCA(roleDriver, driver.Namespace, reading[[]byte]{value: driver.CA}))
	}
	if pod := e.setup.cloudController; pod != nil {
		bundles = append(bundles, e.proxmoxCA(roleCloudController, pod.Namespace, e.setup.cloudControllerCA))
	}
	for _, b := range bundles {
		certificates, err := cert.ParseCertsPEM(b.value)
		if e.blind(b.err) || err != nil { // Without a CA of its own, a pod trusts the public ones.
			continue
		}
		first, last := expiries(certificates)
		left := first.NotAfter.Sub(e.now)
		if left > e.options.TokenNotice {
			continue
		}
		f := Finding{
			Severity: Warning, Subject: b.subject, Summary: fmt.Sprintf("%s expires in %s", b.purpose, duration.HumanDuration(left)),
			Evidence: []string{fmt.Sprintf("%q is valid until %s", first.Subject, first.NotAfter.UTC().Format(time.RFC3339)), b.cure}, Mend: b.mend,
		}
		if last.NotAfter.Before(e.now) {
			f.Severity = Error
		}
		if left < 0 {
			f.Summary = b.purpose + " has expired"
		}
		e.found(f)
	}
}

// expiries returns the certificates that expire first and last, leaving out any
// that a later one with the same subject has replaced.
func expiries(certificates []*x509.Certificate) (first, last *x509.Certificate) {
	byEnd := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	newest := map[string]*x509.Certificate{}
	for _, c := range slices.SortedFunc(slices.Values(certificates), byEnd) {
		newest[string(c.RawSubject)] = c
	}
	current := slices.SortedFunc(maps.Values(newest), byEnd)
	return current[0], current[len(current)-1]
}
