package csi

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Go programs trust every certificate in this directory.
	trustDir = "/etc/ssl/certs"
	caKey    = "ca.crt"
)

func caName(release string) string { return release + "-ca" }

// Trust makes a pod trust a private CA. Neither the driver's config nor the
// Proxmox cloud controller's has a field for one, which is why so many
// installations turn certificate checks off.
type Trust struct {
	ConfigMap *corev1.ConfigMap
	Volume    corev1.Volume
	Mount     corev1.VolumeMount
	// PodAnnotations change with the CA, so that the pods are then replaced.
	PodAnnotations map[string]string
}

// NewTrust returns what the pods of a Helm release need to trust the
// certificates in ca, which is PEM. Anything else in ca, such as a private key,
// is left out.
func NewTrust(namespace, release string, ca []byte) (*Trust, error) {
	var certificates []byte
	for block, rest := pem.Decode(ca); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	if certificates == nil {
		return nil, errors.New("the Proxmox CA holds no PEM certificate; a host has it in /etc/pve/pve-root-ca.pem")
	}
	sum := sha256.Sum256(certificates)
	return &Trust{
		ConfigMap: &corev1.ConfigMap{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: caName(release)},
			Data:       map[string]string{caKey: string(certificates)},
		},
		Volume: corev1.Volume{Name: "proxmox-ca", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: caName(release)}},
		}},
		// A single file, so that the image's public roots stay in view.
		Mount:          corev1.VolumeMount{Name: "proxmox-ca", MountPath: trustDir + "/proxmox-ca.pem", SubPath: caKey, ReadOnly: true},
		PodAnnotations: map[string]string{"kubepve.dev/ca-checksum": hex.EncodeToString(sum[:8])},
	}, nil
}
