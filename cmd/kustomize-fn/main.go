// Command kustomize-fn is a KRM function that generates Proxmox storage and a
// cluster's add-ons, gives claims their class, and checks how they are used.
package main

import (
	"context"
	"os"
	_ "time/tzdata" // for a schedule's time zone, in an image that has none

	"github.com/kubepve/kubepve/cmd/kustomize-fn/internal/krm"
	"github.com/kubepve/kubepve/internal/shell"
)

func main() {
	os.Exit(krm.Run(context.Background(), shell.New(os.Stdin, os.Stdout, os.Stderr, os.LookupEnv), os.Args[1:]))
}
