package connect

import (
	"encoding/json"
	"fmt"
	"io"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/shell"
)

// Cluster is the chosen Kubernetes cluster.
type Cluster struct {
	Target
	Config *rest.Config
	// Commands writes commands that reach it, and Proxmox, as this one does.
	Commands cmdline.Builder
}

// Target names the cluster that a plan or a report is about.
type Target struct {
	// Context is empty inside a pod.
	Context string `json:"context,omitempty"`
	Server  string `json:"server"`
}

// String returns the line that heads a plan.
func (t Target) String() string {
	if t.Context == "" {
		return "Cluster: server " + t.Server
	}
	return "Cluster: context " + t.Context + ", server " + t.Server
}

// Print writes a plan or a report, which is a struct, with the target as its
// first line or among its fields.
func (t Target) Print(w io.Writer, output *shell.Output, result any, human func(io.Writer) error) error {
	if !output.Structured() {
		fmt.Fprintln(w, t)
		return human(w)
	}
	var fields map[string]json.RawMessage
	for _, part := range []any{result, t} {
		text, err := json.Marshal(part)
		if err == nil {
			err = json.Unmarshal(text, &fields)
		}
		if err != nil {
			return err
		}
	}
	return output.Print(w, fields, nil)
}
