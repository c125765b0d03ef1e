package connect

import (
	"errors"
	"net/http"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubepve/kubepve/internal/shell"
)

// Kube holds kubectl's flags for choosing a cluster, a user and a namespace.
type Kube struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
}

// AddKubeFlags adds kubectl's connection flags. They all work, but the help
// shows only the three that most people use.
func AddKubeFlags(cmd *cobra.Command) *Kube {
	k := &Kube{}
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
	cmd.Flags().AddFlagSet(flags)
	return k
}

func (k *Kube) loader(sh *shell.Shell) clientcmd.ClientConfig {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: k.kubeconfig, Precedence: []string{clientcmd.RecommendedHomeFile}}
	if paths := sh.Getenv(clientcmd.RecommendedConfigPathEnvVar); paths != "" {
		rules.Precedence = filepath.SplitList(paths)
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &k.overrides)
}

// RESTConfig returns the chosen cluster, or inside a pod the pod's own.
func (k *Kube) RESTConfig(sh *shell.Shell) (*rest.Config, error) {
	config, err := k.loader(sh).ClientConfig()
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
	return config, nil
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
