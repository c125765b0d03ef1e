package snapshotcmd

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
)

// completionTimeout keeps a dead host from freezing the user's shell.
const completionTimeout = 10 * time.Second

// CompleteClaims offers the names of the namespace's claims.
func CompleteClaims(sh *shell.Shell, flags *connect.Kube) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		names, err := claimNames(ctx, sh, flags)
		if err != nil {
			cobra.CompDebugln(err.Error(), false)
		}
		return slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(args, name)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func claimNames(ctx context.Context, sh *shell.Shell, flags *connect.Kube) ([]string, error) {
	cluster, err := flags.Cluster(sh)
	if err != nil {
		return nil, err
	}
	namespace, err := flags.Namespace(sh)
	if err != nil {
		return nil, err
	}
	kube, err := kubernetes.NewForConfig(cluster.Config)
	if err != nil {
		return nil, err
	}
	claims, err := kube.CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, claim := range claims.Items {
		names = append(names, claim.Name)
	}
	return names, nil
}

// completeSnapshots has a flag offer the chosen claims' snapshots, newest first.
func (t *target) completeSnapshots(cmd *cobra.Command, flag string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		snapshots, err := t.list(ctx, args)
		if err != nil {
			cobra.CompDebugln(err.Error(), false)
		}
		var completions []string
		seen := map[string]bool{}
		for _, s := range slices.Backward(snapshots) {
			if strings.HasPrefix(s.Name, prefix) && !seen[s.Name] {
				seen[s.Name] = true
				completions = append(completions, cobra.CompletionWithDesc(s.Name, shell.Age(s.Created)+" old"))
			}
		}
		return completions, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	})
}
