package cli

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/internal/shell"
)

// version is set by "make dist". Otherwise it is what the Go toolchain recorded.
var version string

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Example: "  kubectl pve version", Args: cobra.NoArgs}
	output := shell.AddOutputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		b := build{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
		if info, ok := debug.ReadBuildInfo(); ok {
			b.Version = cmp.Or(version, info.Main.Version, "(devel)")
		}
		return output.Print(sh.Out, b, func(w io.Writer) error {
			_, err := fmt.Fprintf(w, "kubectl pve %s (%s, %s)\n", b.Version, b.Go, b.Platform)
			return err
		})
	}
	return cmd
}
