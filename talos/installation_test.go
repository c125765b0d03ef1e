package talos_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/talos"
)

func TestATalosconfigThatCannotWorkIsRefusedBeforeItIsUsed(t *testing.T) {
	secrets, err := talos.GenerateSecrets("v1.13.9")
	if err != nil {
		t.Fatal(err)
	}
	config := func(lifetime time.Duration) string {
		data, err := secrets.Talosconfig(talos.TalosconfigOptions{Cluster: "lab", Endpoints: []string{"192.0.2.11"}, Nodes: []string{"192.0.2.21"}, Lifetime: lifetime})
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	good := config(time.Hour)
	if _, hosts, err := talos.NewFromTalosconfig([]byte(good)); err != nil || strings.Join(hosts, " ") != "192.0.2.11 192.0.2.21" {
		t.Errorf("got %v, %v", hosts, err)
	}
	for text, want := range map[string]string{
		"[":         "not a talosconfig",
		"kind: Pod": "without a current context",
		config(1):   "expired on",
		strings.Replace(good, "key: ", "key: x", 1): "no CA, certificate and key",
	} {
		if _, _, err := talos.NewFromTalosconfig([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
