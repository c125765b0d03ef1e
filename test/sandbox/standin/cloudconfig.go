package standin

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// cloudConfig is the file that the driver and the Proxmox cloud controller share.
type cloudConfig struct {
	ownerVMID int
	regions   map[string]*proxmoxAPI
}

func loadCloudConfig(c corev1.Container, files map[string][]byte) (*cloudConfig, error) {
	name := flag(c, "--cloud-config")
	data, ok := files[name]
	if !ok {
		return nil, fmt.Errorf("failed to read config: open %s: no such file or directory", name)
	}
	var file struct {
		Features struct {
			OwnerVMID int `json:"controllerVmID"`
		} `json:"features"`
		Clusters []struct {
			URL             string `json:"url"`
			Insecure        bool   `json:"insecure"`
			Region          string `json:"region"`
			TokenID         string `json:"token_id"`
			TokenIDFile     string `json:"token_id_file"`
			TokenSecret     string `json:"token_secret"`
			TokenSecretFile string `json:"token_secret_file"`
		} `json:"clusters"`
	}
	if yaml.Unmarshal(data, &file) != nil || len(file.Clusters) == 0 {
		return nil, fmt.Errorf("failed to read config: %s names no Proxmox cluster", name)
	}
	config := &cloudConfig{ownerVMID: cmp.Or(file.Features.OwnerVMID, 9999), regions: map[string]*proxmoxAPI{}}
	for i, cluster := range file.Clusters {
		id := cmp.Or(cluster.TokenID, strings.TrimSpace(string(files[cluster.TokenIDFile])))
		secret := cmp.Or(cluster.TokenSecret, strings.TrimSpace(string(files[cluster.TokenSecretFile])))
		if id == "" || secret == "" || cluster.Region == "" || !strings.HasPrefix(cluster.URL, "http") {
			return nil, fmt.Errorf("failed to read config: cluster #%d needs a URL, a region and a token", i+1)
		}
		config.regions[cluster.Region] = &proxmoxAPI{
			url:   cluster.URL,
			token: id + "=" + secret,
			http:  loopbackClient(&tls.Config{RootCAs: trustedCAs(c, files), InsecureSkipVerify: cluster.Insecure}),
		}
	}
	return config, nil
}

// trustedCAs reads the places where Go looks for certificates on Linux.
func trustedCAs(c corev1.Container, files map[string][]byte) *x509.CertPool {
	dirs := strings.Split(cmp.Or(env(c, "SSL_CERT_DIR"), "/etc/ssl/certs:/etc/pki/tls/certs"), ":")
	pool := x509.NewCertPool()
	for name, data := range files {
		if name == env(c, "SSL_CERT_FILE") || slices.Contains(dirs, path.Dir(name)) {
			pool.AppendCertsFromPEM(data)
		}
	}
	return pool
}

func (c *cloudConfig) region(name string) (*proxmoxAPI, error) {
	if api := c.regions[name]; api != nil {
		return api, nil
	}
	return nil, fmt.Errorf("region %q not found in the configuration", name)
}

// loopbackClient refuses every other host before it looks a name up.
func loopbackClient(config *tls.Config) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DialContext: dialLoopback, IdleConnTimeout: idleTimeout}}
}
