package auditcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/snapshotcmd"
	"github.com/kubepve/kubepve/internal/shell"
)

type volumes struct {
	*connection
	output        *shell.Output
	allNamespaces bool
	selector, by  string
}

func volumesCommand(sh *shell.Shell) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "volumes [CLAIM]",
		GroupID: shell.GroupVolumes,
		Short:   "Follow claims to their VMs, slots and disks",
		Long: `List the claims of the Proxmox CSI driver, each with its pod, node, VM, slot, host,
storage, newest snapshot and, with a repository, newest backup. Given one claim, draw
the chain from its pod to its disk, and mark the link that is broken. It changes nothing.`,
		Example: `  kubectl pve volumes -A
  kubectl pve volumes -n shop data-db-0    # why is this one stuck?
  kubectl pve volumes --by node            # slots in use
  kubectl pve volumes --by storage         # space in use`,
		Args: cobra.MaximumNArgs(1),
	}
	v := &volumes{connection: addConnectionFlags(sh, cmd), output: shell.AddOutputFlag(cmd, "wide")}
	flags := cmd.Flags()
	flags.BoolVarP(&v.allNamespaces, "all-namespaces", "A", false, "the claims of all namespaces")
	flags.StringVarP(&v.selector, "selector", "l", "", "only the claims with these `LABELS`")
	flags.StringVar(&v.by, "by", "", "draw what is in use on each `node|storage` of the whole cluster")
	cmd.MarkFlagsMutuallyExclusive("by", "selector")
	cmd.MarkFlagsMutuallyExclusive("by", "namespace")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions([]string{"node", "storage"}, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	cmd.ValidArgsFunction = snapshotcmd.CompleteClaims(sh, v.kube)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return v.run(cmd.Context(), args) }
	return cmd
}

func (v *volumes) run(ctx context.Context, args []string) error {
	if v.by != "" && v.by != "node" && v.by != "storage" {
		return fmt.Errorf("--by takes node or storage, not %q", v.by)
	}
	if len(args) > 0 && (v.allNamespaces || v.selector != "" || v.by != "") {
		return errors.New("a claim's name goes with -n, and not with -A, -l or --by")
	}
	if v.by != "" {
		v.noHosts, v.repository = true, nil
	}
	return v.use(ctx, func(client *audit.Client) error {
		namespace, err := v.kube.Namespace(v.sh)
		if err != nil {
			return err
		}
		if len(args) > 0 {
			return v.chain(ctx, client, namespace, strings.TrimPrefix(strings.TrimPrefix(args[0], "persistentvolumeclaim/"), "pvc/"))
		}
		if v.allNamespaces {
			namespace = ""
		}
		return v.list(ctx, client, namespace)
	})
}

func (v *volumes) chain(ctx context.Context, client *audit.Client, namespace, claim string) error {
	chain, err := client.Chain(ctx, namespace, claim)
	if err != nil {
		return err
	}
	v.warn(chain.Warnings)
	return v.output.Print(v.sh.Out, chain, func(w io.Writer) error { return v.printChain(w, chain) })
}

func (v *volumes) list(ctx context.Context, client *audit.Client, namespace string) error {
	inventory, err := client.Volumes(ctx, audit.VolumesOptions{Namespace: namespace, Selector: v.selector})
	if err != nil {
		return err
	}
	v.warn(inventory.Warnings)
	switch {
	case v.by == "node":
		return v.output.Print(v.sh.Out, inventory.Nodes, func(w io.Writer) error { return printNodes(v.sh, w, inventory.Nodes) })
	case v.by == "storage":
		return v.output.Print(v.sh.Out, inventory.Storages, func(w io.Writer) error { return printStorages(v.sh, w, inventory.Storages) })
	case len(inventory.Volumes) == 0 && !v.output.Structured():
		_, err := fmt.Fprintf(v.sh.Err, "No claims of the Proxmox CSI driver in %s.\n", cmp.Or(namespace, "any namespace"))
		return err
	}
	return v.output.Print(v.sh.Out, inventory.Volumes, func(w io.Writer) error {
		return printVolumes(w, inventory.Volumes, v.allNamespaces, v.seesBackups(), v.output.Is("wide"))
	})
}

func (v *volumes) warn(warnings []string) {
	for _, warning := range warnings {
		v.sh.Warn("%s", warning)
	}
}
