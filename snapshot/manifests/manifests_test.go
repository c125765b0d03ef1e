package manifests_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/snapshot/manifests"
)

func TestSystemdNeitherSplitsNorExpandsArguments(t *testing.T) {
	units, err := manifests.Systemd(manifests.SystemdOptions{Schedule: manifests.Schedule{
		ExcludeNamespaces: []string{"ci"},
		Selector:          "tier in (db, queue)",
		KeepWithin:        14 * 24 * time.Hour,
		MetricsFile:       "/var/lib/$HOME/100%.prom",
		SSHUser:           "two\nlines",
	}})
	if err != nil {
		t.Fatal(err)
	}
	want := `ExecStart=/usr/local/bin/kubectl-pve snapshot create --yes --all-namespaces --exclude-namespace=ci ` +
		`"--selector=tier in (db, queue)" --keep-within=14d --metrics-file=/var/lib/$$HOME/100%%.prom ` +
		`"--ssh-user=two\nlines" --local --kubeconfig=/etc/kubepve/kubeconfig` + "\n"
	if !strings.HasSuffix(units[0].Content, want) {
		t.Errorf("the service is\n%s\nwant it to end with\n%s", units[0].Content, want)
	}
}

func TestCronJobHasNoEmptyFields(t *testing.T) {
	objects, err := manifests.CronJob(manifests.CronJobOptions{Image: "registry.example.com/kubepve", SSHSecret: "ssh"})
	if err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(objects)
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(string(text), "null") || strings.Contains(string(text), "{}") {
		t.Errorf("empty fields in %s", text)
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	_, cronErr := manifests.CronJob(manifests.CronJobOptions{
		Cron:     "daily",
		Schedule: manifests.Schedule{Selector: "a in (", KeepLast: -1, MetricsFile: "x", Namespaces: []string{"No"}},
	})
	_, rbacErr := manifests.RBAC(manifests.RBACOptions{Name: "a b", Roles: []manifests.Role{"admin"}})
	_, unitErr := manifests.Systemd(manifests.SystemdOptions{Program: "kubectl-pve", OnCalendar: "daily\nUnit=x"})
	for err, wants := range map[error][]string{
		cronErr: {"image", "Secret", "five fields", "selector", "negative", "Pushgateway", `"No"`},
		rbacErr: {`"a b"`, `no role "admin"`},
		unitErr: {"absolute", "one line"},
	} {
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("error %v does not mention %s", err, want)
			}
		}
	}
}
