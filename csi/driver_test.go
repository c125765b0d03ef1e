package csi_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/csi"
)

var luks = csi.SecretRef{Namespace: "kube-system", Name: "luks"}

func TestAClassCanSetEveryParameterThatTheDriverReads(t *testing.T) {
	class, err := csi.StorageClass{
		Name: "all", Storage: "tank", FSType: "xfs", BlockSize: 4096, InodeSize: 512, Passphrase: &luks,
		Format: "qcow2", Cache: "none", AIO: "native", SSD: true, Backup: true, IOThread: new(false), DiskIOPS: 100, DiskMBps: 200,
		Replicate: &csi.Replication{Zones: []string{"pve1", "pve2"}, Schedule: "*/5"}, Default: true, AutoResize: true,
	}.Object()
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(map[string]string{
		"storage": "tank", "storageFormat": "qcow2", "cache": "none", "aio": "native", "ssd": "true", "backup": "true", "iothread": "false",
		"diskIOPS": "100", "diskMBps": "200", "blockSize": "4096", "inodeSize": "512", "csi.storage.k8s.io/fstype": "xfs",
		"replicate": "true", "replicateZones": "pve1,pve2", "replicateSchedule": "*/5",
		"csi.storage.k8s.io/node-stage-secret-name": "luks", "csi.storage.k8s.io/node-stage-secret-namespace": "kube-system",
		"csi.storage.k8s.io/node-expand-secret-name": "luks", "csi.storage.k8s.io/node-expand-secret-namespace": "kube-system",
	}, class.Parameters); diff != "" {
		t.Error(diff)
	}
	got := fmt.Sprint(class.Annotations, class.AllowedTopologies[0].MatchLabelExpressions[0].Values)
	if want := "map[resize.topolvm.io/enabled:true storageclass.kubernetes.io/is-default-class:true] [pve1 pve2]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if ref, ok := csi.Encrypted(class); !ok || ref != luks {
		t.Errorf("its passphrase is %v, %t", ref, ok)
	}
}

func TestAllThatIsWrongWithADriverIsListedAtOnce(t *testing.T) {
	_, err := csi.Driver{Replicas: -1, AttachmentLimit: 30, CA: []byte("text"), Classes: []csi.StorageClass{
		{Name: "Bad", Storage: "a/b", FSType: "btrfs", DiskIOPS: -1, Default: true},
		{Name: "b", Storage: "tank", AIO: "native", Cache: "writeback", Passphrase: &csi.SecretRef{Name: "luks"}, Default: true},
		{Name: "b", Storage: "tank", Zones: []string{"pve3"}, Replicate: &csi.Replication{Zones: []string{"pve1"}}},
	}}.Values()
	for _, want := range []string{
		"-1 controllers", "limit is 30", "no PEM certificate", "lower-case", `"a/b" is not`, "ext4, xfs", "negative",
		"native AIO", "namespace of the passphrase", "listed twice", "two hosts", "host pve3", "all the default",
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q in:\n%v", want, err)
		}
	}
}

func TestTheNodePluginAlwaysHasTheMemoryToUnlockAVolume(t *testing.T) {
	memory := func(size string) corev1.ResourceList {
		if size == "" {
			return nil
		}
		return corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(size)}
	}
	for given, want := range map[[2]string]string{
		{"", ""}:        `{"limits":{"memory":"1280Mi"},"requests":{"memory":"1Gi"}}`,
		{"64Mi", "2Gi"}: `{"limits":{"memory":"2Gi"},"requests":{"memory":"1Gi"}}`,
		{"2Gi", ""}:     `{"requests":{"memory":"2Gi"}}`,
		{"", "1Gi"}:     `null`,
	} {
		values, err := csi.Driver{
			Node:    csi.Pods{Resources: corev1.ResourceRequirements{Requests: memory(given[0]), Limits: memory(given[1])}},
			Classes: []csi.StorageClass{{Name: "a", Storage: "lvm", Passphrase: &luks}},
		}.Values()
		resources, _, _ := unstructured.NestedMap(values, "node", "plugin", "resources")
		if got, _ := json.Marshal(resources); string(got) != want || (err != nil) != (want == "null") {
			t.Errorf("%q: got %s, %v", given, got, err)
		}
	}
}

func TestTheNamespaceAdmitsThePrivilegedPlugin(t *testing.T) {
	objects, err := csi.Driver{NamespaceLabels: map[string]string{"team": "a"}}.Objects()
	got, _ := json.Marshal(objects)
	if want := `[{"apiVersion":"v1","kind":"Namespace","metadata":{"labels":{"pod-security.kubernetes.io/enforce":"privileged","team":"a"},"name":"csi-proxmox"}}]`; err != nil || strings.ReplaceAll(string(got), "\n", "") != want {
		t.Errorf("got %s, %v", got, err)
	}
	if objects, err := (csi.Driver{Namespace: "kube-system"}).Objects(); err != nil || len(objects) > 0 {
		t.Errorf("in kube-system: %v, %v", objects, err)
	}
	if _, err := (csi.Driver{NamespaceLabels: map[string]string{"pod-security.kubernetes.io/enforce": "baseline"}}).Objects(); err == nil {
		t.Error("a namespace that refuses the plugin was accepted")
	}
}

func TestAnExternalSecretsVersionAndStoreCanBeChosen(t *testing.T) {
	e := csi.ExternalSecret{Secret: luks, APIVersion: "v1beta1", Store: "vault", StoreKind: "SecretStore", Key: "k", RefreshInterval: 90 * time.Minute}
	object, err := e.Object()
	if err != nil {
		t.Fatal(err)
	}
	spec := object.Object["spec"].(map[string]any)
	got := fmt.Sprintln(object.GetAPIVersion(), spec["refreshInterval"], spec["secretStoreRef"], spec["data"])
	if want := "external-secrets.io/v1beta1 90m map[kind:SecretStore name:vault] [map[remoteRef:map[key:k] secretKey:encryption-passphrase]]\n"; got != want {
		t.Errorf("got %s", got)
	}
	e.APIVersion = "v2"
	if _, err := e.Object(); err == nil {
		t.Error("an unknown version was accepted")
	}
}

func TestAPrivateKeyBesideTheCANeverReachesTheCluster(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	trust, err := csi.NewTrust("ns", "release", append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), certificate...))
	if err != nil || trust.ConfigMap.Data["ca.crt"] != string(certificate) {
		t.Errorf("got %+v, %v", trust, err)
	}
}
