package csi_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/csi"
)

const (
	deployments = "/apis/apps/v1/deployments"
	forbidden   = "forbidden"
)

// serve answers each path with its YAML, or refuses it.
func serve(t *testing.T, objects map[string]string) kubernetes.Interface {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch object, ok := objects[r.URL.Path]; {
		case !ok:
			http.NotFound(w, r)
		case object == forbidden:
			w.WriteHeader(http.StatusForbidden)
		default:
			data, err := yaml.YAMLToJSON([]byte(object))
			if err != nil {
				t.Error(err)
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(data)
		}
	}))
	t.Cleanup(server.Close)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1})
}

func secret(data map[string]string) string {
	encoded := map[string][]byte{}
	for key, value := range data {
		encoded[key] = []byte(value)
	}
	text, _ := yaml.Marshal(map[string]any{"data": encoded})
	return string(text)
}

func controller(name string, replicas int) string {
	return fmt.Sprintf(`
- metadata: {namespace: storage, name: %s}
  spec:
    replicas: %d
    template:
      spec:
        containers:
          - {name: sidecar, image: csi-attacher}
          - name: plugin
            image: mirror.example.com/proxmox-csi-controller:v0.19.1
            args: [-v=5, --cloud-config, /config/cloud.yaml]
            volumeMounts:
              - {name: config, mountPath: /config/}
              - {name: token, mountPath: /token}
              - {name: ca, mountPath: /etc/ssl/certs/mine.pem, subPath: ca.crt}
              - {name: unrelated, mountPath: /configuration}
        volumes:
          - {name: config, secret: {secretName: mine, items: [{key: pve, path: cloud.yaml}]}}
          - {name: token, projected: {sources: [{secret: {name: token}}]}}
          - {name: ca, configMap: {name: ca}}
          - {name: unrelated, secret: {secretName: unrelated}}`, name, replicas)
}

func TestTheConfigIsFoundHoweverTheDriverWasInstalled(t *testing.T) {
	const in = "/api/v1/namespaces/storage/"
	objects := map[string]string{
		deployments: "items:" + controller("old", 0) + controller("driver", 1),
		in + "secrets/mine": secret(map[string]string{
			"pve": "clusters: [{url: 'https://a', region: lab, token_id_file: /token/id, token_secret_file: /token/secret}]", "other": "x",
		}),
		in + "secrets/token":     secret(map[string]string{"id": "csi@pve!a\n", "secret": "s\n"}),
		in + "secrets/unrelated": forbidden,
		in + "configmaps/ca":     "data: {ca.crt: PEM, other: x}",
	}
	found, err := csi.Find(t.Context(), serve(t, objects))
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%s %s %s %s %s %q", found.Namespace, found.Controller, found.SecretName, found.SecretKey, found.Config.Clusters[0].RevealToken(), found.CA)
	if want := `storage driver mine pve csi@pve!a=s "PEM\n"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	delete(objects, in+"secrets/token")
	if _, err := csi.Find(t.Context(), serve(t, objects)); !strings.Contains(fmt.Sprint(err), "/token/id does not come from") {
		t.Errorf("without the token's Secret: %v", err)
	}
}

func TestANarrowRoleFindsTheChartsDefaultSecret(t *testing.T) {
	objects := map[string]string{deployments: forbidden}
	if _, err := csi.Find(t.Context(), serve(t, objects)); err == nil || errors.Is(err, csi.ErrNotInstalled) {
		t.Errorf("a driver that cannot be seen was reported as: %v", err)
	}
	objects["/api/v1/namespaces/kube-system/secrets/proxmox-csi-plugin"] = secret(map[string]string{csi.ConfigKey: plainConfig})
	if found, err := csi.Find(t.Context(), serve(t, objects)); err != nil || found.Namespace != "kube-system" || found.Config.OwnerVMID != 500 {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestNoControllerOrTwoIsSaidSo(t *testing.T) {
	if _, err := csi.Find(t.Context(), serve(t, map[string]string{deployments: "items: []"})); !errors.Is(err, csi.ErrNotInstalled) {
		t.Errorf("none: %v", err)
	}
	_, err := csi.Find(t.Context(), serve(t, map[string]string{deployments: "items:" + controller("a", 1) + controller("b", 1)}))
	if !strings.Contains(fmt.Sprint(err), "both storage/a and storage/b") {
		t.Errorf("two: %v", err)
	}
}
