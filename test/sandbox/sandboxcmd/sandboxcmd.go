// Package sandboxcmd is the sandbox command.
package sandboxcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/test/sandbox"
)

// Main runs the command with this process's arguments and streams, and returns
// its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var dir string
	root := &cobra.Command{
		Use:               "sandbox",
		Short:             "A Proxmox VE cluster on loopback, to try kubepve against",
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if dir == "" && cmd.Name() != "help" {
				return errors.New("name the sandbox's directory with --dir")
			}
			dir, err = filepath.Abs(dir)
			return err
		},
	}
	root.PersistentFlags().StringVar(&dir, "dir", "", "the sandbox's directory")
	root.AddCommand(serveCommand(&dir), writeCommand(&dir), readCommand(&dir), countCommand(&dir), wipeCommand(&dir))
	if root.ExecuteContext(ctx) != nil {
		return 1
	}
	return 0
}

func writeCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:     "write --dir DIR NAMESPACE/PVC",
		Short:   "Copy standard input to the start of a claim's volume",
		Example: "  echo hello | sandbox write --dir /tmp/lab default/notes",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			disk, err := openDisk(cmd.Context(), *dir, args[0])
			if err != nil {
				return err
			}
			defer disk.Close()
			return disk.Write(cmd.Context(), cmd.InOrStdin())
		},
	}
}

func readCommand(dir *string) *cobra.Command {
	var n int64
	cmd := &cobra.Command{
		Use:     "read --dir DIR --bytes N NAMESPACE/PVC",
		Short:   "Copy the first bytes of a claim's volume to standard output",
		Example: "  sandbox read --dir /tmp/lab --bytes 6 default/notes",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if n < 0 || !cmd.Flags().Changed("bytes") {
				return errors.New("say how many bytes to read, such as --bytes 4096")
			}
			disk, err := openDisk(cmd.Context(), *dir, args[0])
			if err != nil {
				return err
			}
			defer disk.Close()
			data, err := disk.Read(cmd.Context(), n)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(data)
			}
			return err
		},
	}
	cmd.Flags().Int64Var(&n, "bytes", 0, "how many bytes to read")
	return cmd
}

func countCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "count --dir DIR NAMESPACE/PVC...",
		Short: "Write a rising number to each claim in turn, until interrupted",
		Long: `Count writes eight digits to the start of each claim's volume, in the order given.
Like a pod, it stands still while their VM is paused.`,
		Example: "  sandbox count --dir /tmp/lab shop/data-db-0 shop/wal-db-0 &",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var disks []sandbox.Disk
			for _, claim := range args {
				disk, err := openDisk(cmd.Context(), *dir, claim)
				if err != nil {
					return err
				}
				defer disk.Close()
				disks = append(disks, disk)
			}
			return sandbox.Count(cmd.Context(), disks...)
		},
	}
}

func wipeCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:   "wipe --dir DIR",
		Short: "Delete every claim's disk and every snapshot, as a disaster would",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkServing(*dir); err != nil {
				return err
			}
			return sandbox.Wipe(cmd.Context(), stateDir(*dir))
		},
	}
}

func openDisk(ctx context.Context, dir, claim string) (sandbox.Disk, error) {
	namespace, name, _ := strings.Cut(claim, "/")
	if namespace == "" || name == "" {
		return sandbox.Disk{}, fmt.Errorf("%q is not NAMESPACE/PVC, such as default/notes", claim)
	}
	if err := checkServing(dir); err != nil {
		return sandbox.Disk{}, err
	}
	return sandbox.OpenDisk(ctx, stateDir(dir), namespace, name)
}

func checkServing(dir string) error {
	if !serving(dir) {
		return fmt.Errorf(`no sandbox runs in %s: start one with "sandbox serve --dir %s"`, dir, dir)
	}
	return nil
}
