package clustercmd

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/atomicfile"
	"github.com/kubepve/kubepve/internal/gitignore"
	"github.com/kubepve/kubepve/internal/shell"
)

func renderCommand(sh *shell.Shell) *cobra.Command {
	talos := &cobra.Command{
		Use:   "talos -f FILE --out DIR",
		Short: "Write each node's machine config, and touch nothing else",
		Long: `Write one NODE.yaml for each node, with mode 0600, since it holds the cluster's secrets. They are listed in DIR/.gitignore.

Proxmox is not asked. If the cluster has no secrets yet, the configs get throwaway ones.`,
		Example: `  kubectl pve render talos -f cluster.yaml --out configs
  talosctl validate --mode metal --config configs/lab-cp-1.yaml`,
		Args: cobra.NoArgs,
	}
	file := addOfflineSource(sh, talos)
	dir := talos.Flags().String("out", "", "the `DIR` to write to")
	cobra.CheckErr(talos.MarkFlagRequired("out"))
	talos.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := file.cluster()
		if err != nil {
			return err
		}
		rendered, err := c.RenderTalos(cmd.Context())
		if err != nil {
			return err
		}
		for _, warning := range rendered.Warnings {
			sh.Warn("%s", warning)
		}
		for _, name := range slices.Sorted(maps.Keys(rendered.Configs)) {
			path := filepath.Join(*dir, name+".yaml")
			if err := writePrivate(path, rendered.Configs[name].Bytes()); err != nil {
				return err
			}
			fmt.Fprintln(sh.Out, path)
		}
		return nil
	}
	return shell.Parent("render", "Write Talos machine configs to files", shell.GroupFiles, talos)
}

// writePrivate replaces a file, since writing into an old one would keep its mode.
func writePrivate(path string, data []byte) error {
	if err := gitignore.Files(filepath.Dir(path), filepath.Base(path)); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !os.IsNotExist(err) {
		return err
	}
	return atomicfile.Create(path, atomicfile.Bytes(data))
}
