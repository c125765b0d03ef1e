// Command kubectl-pve runs Kubernetes on Proxmox VE from one file, and
// snapshots and restores its volumes. On PATH, it is "kubectl pve".
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // for a schedule's time zone, in an image that has none

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/cli"
	"github.com/kubepve/kubepve/internal/shell"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop, and a second one ends the program.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, shell.New(os.Stdin, os.Stdout, os.Stderr, os.LookupEnv), os.Args[1:]))
}
