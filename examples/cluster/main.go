// Cluster applies the cluster file that it is given, and logs what happens to
// each node. The token is in PROXMOX_VE_API_TOKEN.
//
//	go run ./examples/cluster cluster.yaml
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/progress"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: cluster FILE")
	}
	if err := apply(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func apply(ctx context.Context, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	file, err := spec.ParseCluster(path, text)
	if err != nil {
		return err
	}
	file.Spec.Proxmox.Token = spec.SecretSource{Env: "PROXMOX_VE_API_TOKEN"}

	target, err := cluster.New(file, cluster.Options{
		Lookup:  spec.Lookup{Dir: filepath.Dir(path), Env: os.LookupEnv, SOPS: spec.SOPSProgram(ctx)},
		OnEvent: func(e progress.Event) { slog.Info(e.Message, "subject", e.Subject, "state", e.State) },
	})
	if err != nil {
		return err
	}
	plan, err := target.Plan(ctx)
	if err != nil {
		return err
	}
	for _, step := range plan.Steps {
		if step.Kind == change.Node && (step.Action == change.Delete || step.Action == change.Replace) {
			return fmt.Errorf("this program leaves %q to a person", step)
		}
	}
	result, err := target.Apply(ctx, plan)
	fmt.Printf("%d of %d steps are done\n", len(result.Done), len(plan.Steps))
	return err
}
