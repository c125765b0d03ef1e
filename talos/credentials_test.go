package talos_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/talos"
)

func TestAnIdentityThatIsNotClearNeverBecomesAnAdministrator(t *testing.T) {
	kube := func(user string, groups ...string) error {
		_, err := ours().Kubeconfig(talos.KubeconfigOptions{Cluster: "lab", Server: "https://192.0.2.10", User: user, Groups: groups})
		return err
	}
	roles := func(roles ...string) error {
		_, err := ours().Talosconfig(talos.TalosconfigOptions{Cluster: "lab", Roles: roles})
		return err
	}
	for want, err := range map[string]error{
		"groups need the name of a user": kube("", "devs"),
		"admin is the administrator":     kube("admin"),
		`" " is no name`:                 kube(" "),
		`"" is no name`:                  kube("alice", ""),
		`no Talos role "raeder"`:         roles("raeder"),
		`no Talos role ""`:               roles(""),
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
