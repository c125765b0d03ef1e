// Migration runs a command that changes a volume, and puts the volume back if
// the command fails. It uses the current kubeconfig, and reaches Proxmox with
// the CSI driver's own token.
//
//	go run ./examples/migration NAMESPACE CLAIM COMMAND...
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: migration NAMESPACE CLAIM COMMAND...")
	}
	if err := run(context.Background(), snapshot.Claim(os.Args[1], os.Args[2]), os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, claim snapshot.Selection, command []string) error {
	config, err := clientcmd.BuildConfigFromKubeconfigGetter("", clientcmd.NewDefaultClientConfigLoadingRules().Load)
	if err != nil {
		return err
	}
	volumes, err := snapshot.Connect(ctx, config, []host.Option{host.WithSSHConfig(os.Getenv("KUBEPVE_SSH_CONFIG"))})
	if err != nil {
		return err
	}
	defer volumes.Close()

	create, err := volumes.PlanCreate(ctx, snapshot.CreateOptions{Selection: claim, Quiesce: true})
	if err != nil {
		return err
	}
	if _, err := volumes.Create(ctx, create); err != nil {
		return err
	}

	migration := exec.CommandContext(ctx, command[0], command[1:]...)
	migration.Stdout, migration.Stderr = os.Stdout, os.Stderr
	failure := migration.Run()
	if failure == nil {
		return nil
	}

	restore, err := volumes.PlanRestore(ctx, snapshot.RestoreOptions{Selection: claim, Snapshot: create.Name})
	if err == nil {
		_, err = volumes.Restore(ctx, restore)
	}
	if err != nil {
		return errors.Join(failure, err)
	}
	return fmt.Errorf("the migration failed, and the volume is as it was before: %w", failure)
}
