package snapshotcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/host"
)

// target holds the flags that say which claims a command is for, and how to
// reach them.
type target struct {
	sh      *shell.Shell
	kube    *connect.Kube
	proxmox *connect.Proxmox
	hosts   *HostFlags

	sweep
	all, allNamespaces bool
	excludeClaims      []string
	cluster            string

	// repository is nil for a command that has nothing to do with backups.
	repository *connect.Repository
	// onEvent is nil unless progress is being shown.
	onEvent progress.Func
}

// sweep is the part of the flags that a schedule passes on to its runs.
type sweep struct {
	include, exclude []string
	selector         string
}

func (s *sweep) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&s.selector, "selector", "l", "", "the claims whose labels match the `SELECTOR`")
	flags.StringSliceVar(&s.include, "include-namespace", nil, "the claims of these `NAMESPACES`")
	flags.StringSliceVar(&s.exclude, "exclude-namespace", nil, "leave out these `NAMESPACES`")
}

func addTarget(sh *shell.Shell, cmd *cobra.Command) *target {
	t := &target{sh: sh}
	t.addFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&t.all, "all", false, "every claim of the namespace")
	flags.BoolVarP(&t.allNamespaces, "all-namespaces", "A", false, "the claims of all namespaces")
	flags.StringSliceVar(&t.excludeClaims, "exclude-claim", nil, "leave out these `CLAIMS`, each as NAME or NAMESPACE/NAME")
	t.addConnectionFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces", "include-namespace")
	return t
}

func (t *target) addClusterFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&t.cluster, "from-cluster", "", usage)
}

func (t *target) addConnectionFlags(cmd *cobra.Command) {
	t.kube, t.proxmox, t.hosts = connect.AddKubeFlags(cmd), connect.AddProxmoxFlags(cmd), AddHostFlags(cmd)
	t.proxmox.AddRegionFlag(cmd)
	// A command's own flags were added first, and matter most.
	cmd.Flags().SortFlags = false
	cmd.ValidArgsFunction = CompleteClaims(t.sh, t.kube)
}

// selection reads the arguments, which are claims or workloads. Without any it
// is every claim of the namespace.
func (t *target) selection(args []string) (snapshot.Selection, error) {
	selection := snapshot.Selection{Namespaces: t.include, ExcludeNamespaces: t.exclude, Selector: t.selector, ExcludeClaims: t.excludeClaims, Cluster: t.cluster}
	for _, arg := range args {
		switch kind, name, hasKind := strings.Cut(arg, "/"); {
		case !hasKind:
			selection.Claims = append(selection.Claims, arg)
		case kind == "pvc" || strings.TrimSuffix(kind, "s") == "persistentvolumeclaim":
			selection.Claims = append(selection.Claims, name)
		default:
			selection.Workloads = append(selection.Workloads, arg)
		}
	}
	if t.all && len(args) > 0 {
		return selection, errors.New("give either names or --all")
	}
	selection.All, selection.AllNamespaces = len(args) == 0 && t.selector == "", t.allNamespaces
	if !t.allNamespaces && len(t.include) == 0 {
		namespace, err := t.kube.Namespace(t.sh)
		if err != nil {
			// The lack of a cluster has a clearer message there.
			_, configErr := t.kube.Cluster(t.sh)
			return selection, cmp.Or(configErr, err)
		}
		selection.Namespaces = []string{namespace}
	}
	return selection, nil
}

// explicitSelection is for commands where a forgotten name must not mean all.
func (t *target) explicitSelection(args []string) (snapshot.Selection, error) {
	if len(args) == 0 && !t.all && !t.allNamespaces && t.selector == "" && len(t.include) == 0 {
		return snapshot.Selection{}, errors.New("name a claim, or a workload such as statefulset/db, or choose claims with -l, --all or -A")
	}
	return t.selection(args)
}

// session is a connected client.
type session struct {
	*snapshot.Client
	sh      *shell.Shell
	cluster *connect.Cluster
	hosts   *host.Connections
	target  *target
}

func (t *target) connect(ctx context.Context) (*session, error) {
	cluster, err := t.kube.Cluster(t.sh)
	if err != nil {
		return nil, err
	}
	pve, region, err := t.proxmox.ClientOrDriver(ctx, t.sh, cluster.Config)
	if err != nil {
		return nil, err
	}
	s := &session{sh: t.sh, cluster: cluster, target: t}
	if s.hosts, err = t.hosts.Hosts(t.sh); err != nil {
		return nil, err
	}
	machine, _ := hostname()
	holder := strings.Trim(cmp.Or(t.sh.Getenv("USER"), t.sh.Getenv("USERNAME"))+"@"+machine, "@")
	s.Client, err = snapshot.New(cluster.Config, pve, s.hosts, snapshot.WithCommands(cluster.Commands),
		snapshot.WithRegion(region), snapshot.WithHolder(holder), snapshot.WithOnEvent(t.report))
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// printPlan prints a plan as a command's result, under the name of its cluster.
func (s *session) printPlan(output *shell.Output, plan any, human func(io.Writer) error) error {
	return s.cluster.Print(s.sh.Out, output, plan, human)
}

// proposal is a plan as a command shows it.
type proposal struct {
	plan     any
	print    func(io.Writer) error
	warnings []string
	// question is "Go ahead?" by default.
	question string
}

// approve shows a plan, and reports whether to carry it out. In a dry run it is the command's result.
func (s *session) approve(ctx context.Context, output *shell.Output, p proposal, dryRun, yes bool) (bool, error) {
	if dryRun {
		defer warn(s.sh, p.warnings)
		return false, s.printPlan(output, p.plan, p.print)
	}
	fmt.Fprintln(s.sh.Err, s.cluster.Target)
	err := p.print(s.sh.Err)
	if warn(s.sh, p.warnings); err == nil {
		err = s.sh.Confirm(ctx, yes, cmp.Or(p.question, "Go ahead?"))
	}
	return err == nil, err
}

func (s *session) Close() error { return s.hosts.Close() }

func (t *target) report(event progress.Event) {
	if t.onEvent != nil {
		t.onEvent(event)
	} else if event.State == progress.Warning {
		t.sh.Warn("%s", event.Message)
	}
}

// showProgress draws events until stop is called.
func (t *target) showProgress() (stop func()) {
	onEvent, end := t.sh.Progress()
	// They come from the client and from the repository.
	t.onEvent = onEvent.Serialized()
	return func() { end(); t.onEvent = nil }
}

func (s *session) showProgress() (stop func()) { return s.target.showProgress() }

// openRepository opens the one that the flags name. The caller closes it.
func (t *target) openRepository(ctx context.Context, full bool) (*backup.Repository, error) {
	opts, err := t.repository.Options(t.sh, t.hosts.SSH(t.sh))
	if err != nil {
		return nil, err
	}
	opts.OnEvent, opts.Full = t.report, full
	return backup.Open(ctx, opts)
}
