package manifests

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// Schedule says what each scheduled run does: it snapshots the chosen claims,
// prunes if any Keep field is set, and reports metrics.
type Schedule struct {
	// Namespaces limits the run; none means all.
	Namespaces        []string
	ExcludeNamespaces []string
	// Selector is a label selector for claims.
	Selector string
	// Quiesce stops the pods for the moment of the snapshot. It needs
	// RoleRestore and the fence.
	Quiesce bool

	// A snapshot stays if any of these keeps it.
	KeepLast, KeepDaily, KeepWeekly int
	KeepWithin                      time.Duration
	// These are the only rules for undo copies. Without either, they all stay.
	KeepUndoLast   int
	KeepUndoWithin time.Duration

	// Pushgateway is the URL that metrics are pushed to.
	Pushgateway string
	// MetricsFile is written for node_exporter's textfile collector.
	MetricsFile string

	// Hosts maps the names of Proxmox hosts to their SSH addresses.
	Hosts   map[string]string
	SSHUser string
	Sudo    bool
}

func (s Schedule) check() error {
	var problems []error
	for _, namespace := range slices.Concat(s.Namespaces, s.ExcludeNamespaces) {
		problems = append(problems, checkName("the namespace", namespace))
	}
	if _, err := labels.Parse(s.Selector); err != nil {
		problems = append(problems, fmt.Errorf("the selector %q: %w", s.Selector, err))
	}
	if min(s.KeepLast, s.KeepDaily, s.KeepWeekly, s.KeepUndoLast) < 0 || min(s.KeepWithin, s.KeepUndoWithin) < 0 {
		problems = append(problems, errors.New("what to keep cannot be negative"))
	}
	return errors.Join(problems...)
}

// args returns the arguments of kubectl-pve for one run. Each value is joined
// to its flag, so that none can be taken for another flag.
func (s Schedule) args() []string {
	args := []string{"snapshot", "create", "--yes"}
	add := func(flag, value string, set bool) {
		if set {
			args = append(args, "--"+flag+"="+value)
		}
	}
	if len(s.Namespaces) == 0 {
		args = append(args, "--all-namespaces")
	}
	for _, namespace := range s.Namespaces {
		add("include-namespace", namespace, true)
	}
	for _, namespace := range s.ExcludeNamespaces {
		add("exclude-namespace", namespace, true)
	}
	add("selector", s.Selector, s.Selector != "")
	add("quiesce", "true", s.Quiesce)
	add("keep-last", strconv.Itoa(s.KeepLast), s.KeepLast > 0)
	add("keep-daily", strconv.Itoa(s.KeepDaily), s.KeepDaily > 0)
	add("keep-weekly", strconv.Itoa(s.KeepWeekly), s.KeepWeekly > 0)
	add("keep-within", age(s.KeepWithin), s.KeepWithin > 0)
	add("keep-undo-last", strconv.Itoa(s.KeepUndoLast), s.KeepUndoLast > 0)
	add("keep-undo-within", age(s.KeepUndoWithin), s.KeepUndoWithin > 0)
	add("pushgateway", s.Pushgateway, s.Pushgateway != "")
	add("metrics-file", s.MetricsFile, s.MetricsFile != "")
	for _, host := range slices.Sorted(maps.Keys(s.Hosts)) {
		add("host", host+"="+s.Hosts[host], true)
	}
	add("ssh-user", s.SSHUser, s.SSHUser != "")
	add("sudo", "true", s.Sudo)
	return args
}

func age(d time.Duration) string {
	const day = 24 * time.Hour
	if d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	// It ends in seconds, so it is never the "30m" that could mean months.
	return d.String()
}
