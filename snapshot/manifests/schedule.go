package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/internal/yamlfile"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/snapshot/retention"
)

// DefaultName is that of a schedule's CronJob, account and units.
const DefaultName = "kubepve-snapshot"

// Schedule says what each scheduled run does: it snapshots the chosen claims,
// prunes if Keep has a rule, and reports metrics.
type Schedule struct {
	// Namespaces limits the run; none means all.
	Namespaces        []string
	ExcludeNamespaces []string
	// Selector is a label selector for claims.
	Selector string
	// Quiesce stops the pods for the moment of the snapshot. It needs
	// RoleRestore and the fence.
	Quiesce bool
	// Keep has the rules for pruning, and the schedule's name. That defaults to
	// the name of the CronJob or units, so that no two prune each other's snapshots.
	Keep retention.Policy

	// Pushgateway is the URL that metrics are pushed to. It cannot hold a login.
	Pushgateway string
	// MetricsFile is written for node_exporter's textfile collector.
	MetricsFile string

	// Hosts maps the names of Proxmox hosts to their SSH addresses.
	Hosts   map[string]string
	SSHUser string
	Sudo    bool

	// Backup, if set, has each run take and prune backups instead.
	Backup *Backup
}

// command is the one whose "create" a run calls.
func (s Schedule) command() string {
	if s.Backup != nil {
		return "backup"
	}
	return "snapshot"
}

func (s Schedule) defaultName() string {
	if s.Backup != nil {
		return DefaultBackupName
	}
	return DefaultName
}

// name returns the name of the CronJob or units. That and the schedule's name
// each default to the other.
func (s *Schedule) name(given string) string {
	if given == "" {
		return strings.TrimSuffix(s.defaultName()+"-"+s.Keep.Schedule, "-")
	}
	if given != s.defaultName() {
		s.Keep.Schedule = cmp.Or(s.Keep.Schedule, strings.TrimPrefix(given, s.defaultName()+"-"))
	}
	return given
}

// check refuses what would make every run fail. secrets is where a run's environment comes from.
func (s Schedule) check(secrets string) error {
	problems := []error{retention.CheckSchedule(s.Keep.Schedule), s.checkBackup()}
	if !s.Keep.IsZero() {
		problems[0] = s.Keep.Check()
	}
	for _, namespace := range slices.Concat(s.Namespaces, s.ExcludeNamespaces) {
		problems = append(problems, checkNamespace(namespace))
	}
	if _, err := labels.Parse(s.Selector); err != nil {
		problems = append(problems, fmt.Errorf("the selector %q: %w", s.Selector, err))
	}
	// The URL is not repeated, as it may hold a password.
	if u, err := url.Parse(s.Pushgateway); s.Pushgateway != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		problems = append(problems, errors.New("the Pushgateway needs a URL that begins with https:// or http://"))
	} else if u.User != nil {
		problems = append(problems, fmt.Errorf("a login in the Pushgateway's URL would be there for all to read; set KUBEPVE_PUSHGATEWAY in %s instead", secrets))
	}
	login := []host.Option{host.WithUser(s.SSHUser)}
	for name, address := range s.Hosts {
		login = append(login, host.WithAddress(name, address))
	}
	_, err := host.New(login...)
	return errors.Join(append(problems, err)...)
}

// args returns the arguments of kubectl-pve for one run. Each value is joined
// to its flag, so that none can be taken for another flag.
func (s Schedule) args() arguments {
	args := arguments{s.command(), "create", "--yes"}
	if b := s.Backup; b != nil {
		args.add("repository", b.Repository)
		if b.LimitRate > 0 {
			args.add("limit-rate", yamlfile.FormatSize(b.LimitRate))
		}
	}
	if len(s.Namespaces) == 0 {
		args = append(args, "--all-namespaces")
	}
	args.add("include-namespace", s.Namespaces...)
	args.add("exclude-namespace", s.ExcludeNamespaces...)
	args.add("selector", s.Selector)
	args.addIf("quiesce", s.Quiesce)
	args.add("schedule-name", s.Keep.Schedule)
	rules := pflag.FlagSet{}
	s.Keep.AddFlags(&rules)
	rules.VisitAll(func(rule *pflag.Flag) {
		if rule.DefValue != "0" {
			args.add(rule.Name, rule.DefValue)
		}
	})
	args.addIf("include-named", s.Keep.IncludeNamed)
	args.add("pushgateway", s.Pushgateway)
	args.add("metrics-file", s.MetricsFile)
	for _, name := range slices.Sorted(maps.Keys(s.Hosts)) {
		args.add("host", name+"="+s.Hosts[name])
	}
	args.add("ssh-user", s.SSHUser)
	args.addIf("sudo", s.Sudo)
	return args
}

// readArgs is the reverse of args, for what decides which copies there are.
func readArgs(command string, args []string) (s Schedule, ours bool) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.BoolP("help", "h", false, "") // which pflag would otherwise print
	flags.StringSliceVar(&s.Namespaces, "include-namespace", nil, "")
	flags.StringSliceVar(&s.ExcludeNamespaces, "exclude-namespace", nil, "")
	flags.StringVarP(&s.Selector, "selector", "l", "", "")
	flags.StringVar(&s.Keep.Schedule, "schedule-name", "", "")
	s.Keep.AddFlags(flags)
	repository := flags.String("repository", "", "")
	ours = flags.Parse(args) == nil && flags.Arg(0) == command && flags.Arg(1) == "create"
	if ours && command == "backup" {
		s.Backup = &Backup{Repository: strings.ReplaceAll(*repository, "$$", "$")}
	}
	return s, ours
}

type arguments []string

func (a *arguments) add(flag string, values ...string) {
	for _, value := range values {
		if value != "" {
			*a = append(*a, "--"+flag+"="+value)
		}
	}
}

func (a *arguments) addIf(flag string, on bool) {
	if on {
		a.add(flag, "true")
	}
}
