package connect

import (
	"cmp"
	"errors"
	"net/http"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kubepve/kubepve/internal/shell"
)

// Kube holds kubectl's flags for choosing a cluster, a user and a namespace.
type Kube struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	cmd        *cobra.Command
	names      []string
}

// AddKubeFlags adds kubectl's connection flags. They all work, but the help
// shows only the three that most people use.
func AddKubeFlags(cmd *cobra.Command) *Kube {
	k := &Kube{cmd: cmd}
	flags := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	clientcmd.BindOverrideFlags(&k.overrides, flags, clientcmd.RecommendedConfigOverrideFlags(""))
	flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	for name, usage := range map[string]string{
		clientcmd.FlagContext:   "the kubeconfig `CONTEXT` to use",
		clientcmd.FlagNamespace: "the `NAMESPACE` to work in (default: the context's)",
	} {
		flag := flags.Lookup(name)
		flag.Hidden, flag.Usage = false, usage
	}
	flags.StringVar(&k.kubeconfig, clientcmd.RecommendedConfigPathFlag, "", "the kubeconfig `FILE` (default $KUBECONFIG, then ~/.kube/config)")
	k.names = Add(cmd, flags)
	return k
}

// Unused refuses the flags, for a command that reaches its cluster another way.
func (k *Kube) Unused(when string) error { return shell.Unused(k.cmd, when, k.names...) }

func (k *Kube) loader(sh *shell.Shell) clientcmd.ClientConfig {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: k.kubeconfig, Precedence: []string{clientcmd.RecommendedHomeFile}}
	if paths := sh.Getenv(clientcmd.RecommendedConfigPathEnvVar); paths != "" {
		rules.Precedence = filepath.SplitList(paths)
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &k.overrides)
}

// Cluster returns the chosen cluster, or inside a pod the pod's own.
func (k *Kube) Cluster(sh *shell.Shell) (*Cluster, error) {
	loader := k.loader(sh)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New(`no Kubernetes cluster is chosen: set KUBECONFIG or --kubeconfig ("kubectl pve kubeconfig" prints one)`)
	}
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // the server's fairness rules do better than a fixed rate
	config.UserAgent = "kubectl-pve"
	config.WarningHandler = rest.NewWarningWriter(sh.Err, rest.WarningWriterOptions{Deduplicate: true})
	if sh.Verbose {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return tracer{sh, next} })
	}
	loaded, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}
	target := Target{Context: cmp.Or(k.overrides.CurrentContext, loaded.CurrentContext), Server: withoutLogin(config.Host)}
	// The current context and $KUBECONFIG may be others by the time a command is pasted.
	file := k.kubeconfig
	if file == "" && sh.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		file = k.onlyFile(loaded, target.Context)
	}
	return &Cluster{Target: target, Config: config, Commands: Commands(k.cmd, target.Context, file)}, nil
}

// onlyFile returns the file that holds a context with its cluster and user, if one does.
func (k *Kube) onlyFile(loaded clientcmdapi.Config, name string) string {
	context := loaded.Contexts[name]
	if context == nil {
		return ""
	}
	cluster := loaded.Clusters[cmp.Or(k.overrides.Context.Cluster, context.Cluster)]
	user := loaded.AuthInfos[cmp.Or(k.overrides.Context.AuthInfo, context.AuthInfo)]
	if cluster == nil || user == nil || cluster.LocationOfOrigin != context.LocationOfOrigin || user.LocationOfOrigin != context.LocationOfOrigin {
		return ""
	}
	return context.LocationOfOrigin
}

// Namespace returns the namespace of -n, or else of the context.
func (k *Kube) Namespace(sh *shell.Shell) (string, error) {
	namespace, _, err := k.loader(sh).Namespace()
	return namespace, err
}

type tracer struct {
	sh   *shell.Shell
	next http.RoundTripper
}

func (t tracer) RoundTrip(request *http.Request) (*http.Response, error) {
	start := time.Now()
	response, err := t.next.RoundTrip(request)
	var outcome any = err
	if err == nil {
		outcome = response.StatusCode
	}
	t.sh.Trace("kubernetes: %s %s %v (%s)", request.Method, request.URL.Redacted(), outcome, time.Since(start).Round(time.Millisecond))
	return response, err
}
