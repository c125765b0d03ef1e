package connect

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/snapshot/backup/location"
)

const connectionFlag = "kubepve.dev/connection"

// Mark says that a flag chooses or reaches the cluster, so that the commands
// that we print repeat it.
func Mark(flag *pflag.Flag) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[connectionFlag] = nil
}

// Add marks flags, adds them to a command, and returns their names.
func Add(cmd *cobra.Command, flags *pflag.FlagSet) (names []string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		Mark(flag)
		names = append(names, flag.Name)
	})
	cmd.Flags().AddFlagSet(flags)
	return names
}

func isMarked(flag *pflag.Flag) bool {
	if flag == nil {
		return false
	}
	_, marked := flag.Annotations[connectionFlag]
	return marked
}

// Commands returns a builder whose commands have the connection flags that cmd
// was given, and name the context and the kubeconfig unless those are empty.
func Commands(cmd *cobra.Command, context, kubeconfig string) cmdline.Builder {
	given := map[string][]string{}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if isMarked(flag) {
			given[flag.Name] = arguments(cmd.Flags(), flag)
		}
	})
	// Each command names its own namespace, and secrets are never printed.
	for _, name := range []string{clientcmd.FlagNamespace, clientcmd.FlagBearerToken, clientcmd.FlagUsername, clientcmd.FlagPassword} {
		delete(given, name)
	}
	// A file that the user named may hold other clusters too. One picked from $KUBECONFIG would hide them.
	otherCluster := given[clientcmd.RecommendedConfigPathFlag]
	if context != "" {
		given[clientcmd.FlagContext] = []string{"--context=" + context}
	}
	if kubeconfig != "" {
		given[clientcmd.RecommendedConfigPathFlag] = []string{"--kubeconfig=" + absolute(kubeconfig)}
	}
	takenBy := func(target *cobra.Command) (args []string) {
		for _, name := range slices.Sorted(maps.Keys(given)) {
			if isMarked(target.Flag(name)) {
				args = append(args, given[name]...)
			}
		}
		return args
	}

	kubectl := &cobra.Command{}
	AddKubeFlags(kubectl)
	delete(kubectl.Flag(clientcmd.FlagProxyURL).Annotations, connectionFlag) // kubectl has no such flag.
	builder := cmdline.Builder{KubectlFlags: takenBy(kubectl), OtherClusterFlags: otherCluster, PluginFlags: map[string][]string{}}
	var walk func(parent *cobra.Command, path string)
	walk = func(parent *cobra.Command, path string) {
		for _, child := range parent.Commands() {
			name := strings.TrimSpace(path + " " + child.Name())
			builder.PluginFlags[name] = takenBy(child)
			walk(child, name)
		}
	}
	walk(cmd.Root(), "")
	return builder
}

// ClusterCommands is like [Commands], for the named Cluster file. Commands that
// take the file need no context, and the others get that of its kubeconfig.
func ClusterCommands(cmd *cobra.Command, name string) cmdline.Builder {
	builder := Commands(cmd, "admin@"+name, "")
	for command, flags := range Commands(cmd, "", "").PluginFlags {
		if slices.Contains(flags, "-f") {
			builder.PluginFlags[command] = flags
		}
	}
	return builder
}

// arguments writes a flag again, so that it means the same in any directory.
func arguments(flags *pflag.FlagSet, flag *pflag.Flag) (args []string) {
	values := []string{flag.Value.String()}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		values = list.GetSlice()
	} else if pairs, err := flags.GetStringToString(flag.Name); err == nil {
		values = nil
		for _, key := range slices.Sorted(maps.Keys(pairs)) {
			values = append(values, key+"="+pairs[key])
		}
	}
	for _, value := range values {
		if where, err := location.Parse(value); isFile(flag) && value != "-" || flag.Name == "repository" && err == nil && where.Kind == location.Directory {
			value = absolute(value)
		}
		switch {
		case flag.Shorthand != "":
			args = append(args, "-"+flag.Shorthand, value)
		case value == flag.NoOptDefVal:
			args = append(args, "--"+flag.Name)
		default:
			args = append(args, "--"+flag.Name+"="+withoutLogin(value))
		}
	}
	return args
}

func isFile(flag *pflag.Flag) bool {
	kind, _ := pflag.UnquoteUsage(flag)
	return kind == "FILE" || slices.Contains([]string{clientcmd.FlagCAFile, clientcmd.FlagCertFile, clientcmd.FlagKeyFile}, flag.Name)
}

// withoutLogin drops the user and the password from what may be a URL. SFTP needs its user, and takes no password.
func withoutLogin(text string) string {
	if u, err := url.Parse(text); err == nil && u.User != nil && u.Scheme != "sftp" {
		u.User = nil
		return u.String()
	}
	return text
}
