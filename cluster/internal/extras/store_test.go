package extras_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cluster/internal/extras"
	"github.com/kubepve/kubepve/proxmox"
)

// version1 is as users have it stored, and is never to be edited.
const version1 = `{"format":1,"pool":"k8s","acls":[{"role":"PVEVMUser","subject":"ops@pve","noPropagate":true}],
"firewall":{"options":{"enable":"1"},"rules":[{"action":"DROP"}],"aliases":[{"name":"office"}],"ipSets":{"admins":[{"cidr":"192.0.2.7"}]}},
"ha":{"state":"started"},"backupJobs":["nightly"]}`

func load(t *testing.T, stored string) (extras.Extras, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/v1/namespaces/kube-system/configmaps/kubepve-replace-lab-cp-1" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: map[string]string{"extras.json": stored}})
	}))
	defer server.Close()
	return extras.Load(t.Context(), kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), "lab-cp-1")
}

func TestVersion1OpensWhole(t *testing.T) {
	got, err := load(t, version1)
	want := extras.Extras{
		Pool: "k8s", ACLs: []proxmox.ACL{{Role: "PVEVMUser", Subject: "ops@pve", NoPropagate: true}},
		Firewall: proxmox.Firewall{
			Options: proxmox.Properties{"enable": "1"}, Rules: []proxmox.Properties{{"action": "DROP"}}, Aliases: []proxmox.Properties{{"name": "office"}},
			IPSets: map[string][]proxmox.Properties{"admins": {{"cidr": "192.0.2.7"}}},
		},
		HA: proxmox.Properties{"state": "started"}, BackupJobs: []string{"nightly"},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	if _, err := load(t, `{"format":2}`); err == nil || !strings.Contains(err.Error(), "upgrade kubepve") {
		t.Errorf("got %v", err)
	}
}
