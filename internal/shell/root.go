package shell

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// The groups of commands in the help.
const (
	GroupCluster = "cluster"
	GroupVolumes = "volumes"
	GroupFiles   = "files"
)

// ExitError ends the program with Code and prints nothing, for a command
// whose result has already said why.
type ExitError struct{ Code int }

func (e ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// Root returns "kubectl pve" with the given commands.
func Root(sh *Shell, commands ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-pve",
		Short:         "Kubernetes on Proxmox VE from one file, with volumes you can get back",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl pve"},
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(sh.In)
	root.SetOut(sh.Out)
	root.SetErr(sh.Err)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
	})
	root.PersistentFlags().BoolVarP(&sh.Verbose, "verbose", "v", false, "trace requests, without their secrets")
	root.AddGroup(
		&cobra.Group{ID: GroupCluster, Title: "Clusters:"},
		&cobra.Group{ID: GroupVolumes, Title: "Volumes:"},
		&cobra.Group{ID: GroupFiles, Title: "Files:"},
	)
	root.AddCommand(commands...)
	return root
}

// Execute runs a command line, prints its error, and returns the exit code.
func Execute(ctx context.Context, sh *Shell, root *cobra.Command, args []string) int {
	// Cobra reads os.Args in place of a nil slice.
	root.SetArgs(append([]string{}, args...))
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Name() == cobra.ShellCompRequestCmd {
			return nil // The word to complete may be empty.
		}
		return refuseEmpty(args)
	}
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[ExitError](err); ok {
		return exit.Code
	}
	if exit, ok := errors.AsType[*ExitError](err); ok {
		return exit.Code
	}
	message := strings.TrimSpace(err.Error())
	fmt.Fprintln(sh.Err, sh.Paint(sh.Err, Red, "error:"), message)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		fmt.Fprintln(sh.Err, "Interrupted. What was done stays done; run the same command again to go on.")
	}
	return 1
}

// Parent returns a command that only holds others. Cobra would answer a
// misspelt one with the help and success, which a script takes for done.
func Parent(name, short, group string, children ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use: name, Short: short, GroupID: group, Args: cobra.NoArgs,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE:               func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var examples []string
	for _, child := range children {
		examples = append(examples, child.Example)
	}
	parent.Example = strings.Join(examples, "\n")
	parent.AddCommand(children...)
	return parent
}
