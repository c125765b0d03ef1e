package manifests_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubepve/kubepve/snapshot/manifests"
	"github.com/kubepve/kubepve/snapshot/retention"
)

func TestSystemdNeitherSplitsNorExpandsArguments(t *testing.T) {
	units, err := manifests.Systemd(manifests.SystemdOptions{Schedule: manifests.Schedule{
		ExcludeNamespaces: []string{"ci"},
		Selector:          "tier in (db, queue)",
		Keep:              retention.Policy{Within: 14 * 24 * time.Hour},
		MetricsFile:       "/var/lib/$HOME/100%\n.prom",
	}})
	if err != nil {
		t.Fatal(err)
	}
	want := `ExecStart=/usr/local/bin/kubectl-pve snapshot create --yes --all-namespaces --exclude-namespace=ci ` +
		`"--selector=tier in (db, queue)" --keep-within=14d "--metrics-file=/var/lib/$$HOME/100%%\n.prom" ` +
		`--local --kubeconfig=/etc/kubepve/kubeconfig` + "\n"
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
		Cron: "daily", TimeZone: "Mars",
		Schedule: manifests.Schedule{Selector: "a in (", Keep: retention.Policy{Last: -1}, Hosts: map[string]string{"pve1": "-oX"}, MetricsFile: "x", Namespaces: []string{"No"}},
	})
	_, rbacErr := manifests.RBAC(manifests.RBACOptions{Name: "a b", Roles: []manifests.Role{"admin"}})
	_, unitErr := manifests.Systemd(manifests.SystemdOptions{Program: "kubectl-pve", OnCalendar: "daily\nUnit=x"})
	for err, wants := range map[error][]string{
		cronErr: {"image", "Secret", "five fields", "selector", "negative", "Pushgateway", `"No"`, "time zone", "-oX"},
		rbacErr: {`"a b"`, `no role "admin"`},
		unitErr: {"absolute", "calendar event"},
	} {
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("error %v does not mention %s", err, want)
			}
		}
	}
}

func cronJob(t *testing.T, opts manifests.CronJobOptions) (job batchv1.CronJob, args []string) {
	t.Helper()
	opts.Image, opts.SSHSecret = "registry.example.com/kubepve", "ssh"
	objects, err := manifests.CronJob(opts)
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(objects[0].Object, &job)
	}
	if err != nil {
		t.Fatal(err)
	}
	return job, job.Spec.JobTemplate.Spec.Template.Spec.Containers[0].Args
}

func TestCronJobLogsInAsRootAndExpandsNothing(t *testing.T) {
	_, args := cronJob(t, manifests.CronJobOptions{Schedule: manifests.Schedule{Pushgateway: "http://gateway.example.com/$(HOME)$$"}})
	for _, want := range []string{"--ssh-user=root", "--pushgateway=http://gateway.example.com/$$(HOME)$$$$"} {
		if !slices.Contains(args, want) {
			t.Errorf("%q lacks %s", args, want)
		}
	}
}

func TestCronJobsOfDifferentNamesAreDifferentSchedules(t *testing.T) {
	for name, want := range map[string]string{"": "", "kubepve-snapshot": "", "kubepve-snapshot-hourly": "hourly", "nightly": "nightly"} {
		given := manifests.Schedule{Namespaces: []string{"a", "b"}, Selector: "tier in (x,y)", Keep: retention.Policy{Hourly: 24, Monthly: 3, Within: 30 * time.Minute}}
		job, _ := cronJob(t, manifests.CronJobOptions{Name: name, Schedule: given})
		given.Keep.Schedule = want
		if got, ours := manifests.ReadCronJob(&job); !ours || !reflect.DeepEqual(got, given) {
			t.Errorf("the CronJob %q reads back as %+v, want %+v", name, got, given)
		}
	}
}

func TestAPasswordIsWrittenNowhere(t *testing.T) {
	for _, url := range []string{"http://user:s3cret@gateway.example.com", "user:s3cret@gateway.example.com", "http://user:s3cret%@gateway.example.com"} {
		schedule := manifests.Schedule{Pushgateway: url}
		_, unitErr := manifests.Systemd(manifests.SystemdOptions{Schedule: schedule})
		_, jobErr := manifests.CronJob(manifests.CronJobOptions{Schedule: schedule, Image: "i", SSHSecret: "s"})
		for _, err := range []error{unitErr, jobErr} {
			if err == nil || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%s: %v", url, err)
			}
		}
	}
}
