package spec

import (
	"cmp"
	"net/url"
	"reflect"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubepve/kubepve/internal/calendar"
	"github.com/kubepve/kubepve/snapshot/retention"
)

// Snapshots describes CronJobs that take and prune snapshots. Give the fields
// of one schedule here, or several under schedules.
type Snapshots struct {
	// The container image that holds kubectl-pve.
	Image string `json:"image" jsonschema:"required"`
	// The Secret, in the driver's namespace, with the SSH key and known_hosts for the hosts.
	SSHSecret string `json:"sshSecret,omitempty" jsonschema:"default=kubepve-ssh"`
	// The user that the jobs log in as.
	SSHUser string `json:"sshUser,omitempty" jsonschema:"default=root"`
	// Run the storage commands through sudo.
	Sudo bool `json:"sudo,omitempty"`
	// SSH addresses by host name, for hosts that the jobs cannot reach by name.
	Hosts map[string]string `json:"hosts,omitempty"`
	// A Secret, in the driver's namespace, whose keys become the jobs' environment. Give it a
	// read-only token as PROXMOX_VE_API_TOKEN. Default: the jobs read the driver's token.
	ProxmoxSecret string `json:"proxmoxSecret,omitempty"`
	// The URL of a Prometheus Pushgateway for each run's metrics.
	Pushgateway string `json:"pushgateway,omitempty"`
	// The time zone of the schedules, and of the days that they keep, such as Europe/Berlin.
	// Default: the cluster's for the schedules, and UTC for the days.
	TimeZone string `json:"timeZone,omitempty"`

	Schedule `json:",inline"`
	// Several schedules, each with a CronJob of its own. None prunes what another took.
	Schedules []Schedule `json:"schedules,omitempty"`
}

// Schedule says when which claims get a snapshot or a backup, and which of those are kept.
type Schedule struct {
	// The schedule's name, which begins the names of what it takes. One schedule may have none: it
	// also prunes those that were taken by hand without a name.
	Name string `json:"name,omitempty"`
	// When it runs, as a cron schedule. Default: @daily.
	Cron string `json:"schedule,omitempty"`
	// Take only claims in these namespaces. Default: all.
	Namespaces []string `json:"namespaces,omitempty"`
	// Leave out claims in these namespaces.
	ExcludeNamespaces []string `json:"excludeNamespaces,omitempty"`
	// Take only claims that match this label selector.
	Selector string `json:"selector,omitempty"`
	// Stop each claim's pods for the moment of the snapshot.
	Quiesce bool `json:"quiesce,omitempty"`
	// Keep this many of each volume's newest.
	KeepLast int `json:"keepLast,omitempty"`
	// Keep the newest of each of this many hours.
	KeepHourly int `json:"keepHourly,omitempty"`
	// Keep the newest of each of this many days.
	KeepDaily int `json:"keepDaily,omitempty"`
	// Keep the newest of each of this many weeks.
	KeepWeekly int `json:"keepWeekly,omitempty"`
	// Keep the newest of each of this many months.
	KeepMonthly int `json:"keepMonthly,omitempty"`
	// Keep those that are younger than this, such as 14d.
	KeepWithin MaxAge `json:"keepWithin,omitempty"`
	// Prune undo copies too, but for this many of each volume's newest. Only for snapshots.
	KeepUndoLast int `json:"keepUndoLast,omitempty"`
	// Prune undo copies too, but for those that are younger than this. Only for snapshots.
	KeepUndoWithin MaxAge `json:"keepUndoWithin,omitempty"`
}

// All returns the schedules, in whichever way they were given.
func (s *Snapshots) All() []Schedule {
	switch {
	case s == nil:
		return nil
	case len(s.Schedules) > 0:
		return s.Schedules
	}
	return []Schedule{s.Schedule}
}

// Keep returns the rules by which the schedule prunes.
func (s Schedule) Keep() retention.Policy {
	return retention.Policy{
		Schedule: s.Name, Last: s.KeepLast, Within: time.Duration(s.KeepWithin),
		Hourly: s.KeepHourly, Daily: s.KeepDaily, Weekly: s.KeepWeekly, Monthly: s.KeepMonthly,
		UndoLast: s.KeepUndoLast, UndoWithin: time.Duration(s.KeepUndoWithin),
	}
}

// A CronJob's name has at most 52 characters, and this follows "kubepve-snapshot-".
var scheduleName = newSyntax(dnsLabelPattern, 35, "at most 35 lower-case letters, digits and inner hyphens")

func (s *Snapshots) resolve(c *checker, field string) {
	c.matches(field+".sshSecret", s.SSHSecret, dnsName)
	c.matches(field+".proxmoxSecret", s.ProxmoxSecret, dnsName)
	c.keysMatch(field+".hosts", sortedKeys(s.Hosts), hostName)
	c.must(field+".timeZone", calendar.CheckZone(s.TimeZone))
	c.url(field+".pushgateway", s.Pushgateway, "https", "http")
	if u, err := url.Parse(s.Pushgateway); err == nil && u.User != nil {
		c.fail(field+".pushgateway", "a login in this URL would be written into the CronJob for all to read; put it in proxmoxSecret, as KUBEPVE_PUSHGATEWAY")
	}
	switch {
	case s.Schedules == nil:
		s.Schedule.resolve(c, field)
	case len(s.Schedules) == 0:
		c.fail(field+".schedules", "is empty; add a schedule, or remove %s", strings.TrimPrefix(field, "spec."))
	case !reflect.ValueOf(s.Schedule).IsZero():
		c.fail(field+".schedules", "the schedule, namespaces and keep rules beside it would be ignored; move them into one of its items")
	}
	seen := names{}
	for i := range s.Schedules {
		at := item(field+".schedules", i)
		c.unique(seen, at+".name", cmp.Or(s.Schedules[i].Name, "no name"))
		s.Schedules[i].resolve(c, at)
	}
}

func (s *Schedule) resolve(c *checker, field string) {
	s.Cron = cmp.Or(s.Cron, "@daily")
	c.schedule(field+".schedule", s.Cron)
	c.matches(field+".name", s.Name, scheduleName)
	c.must(field+".name", retention.CheckSchedule(s.Name))
	c.allMatch(field+".namespaces", s.Namespaces, dnsLabel)
	if s.Namespaces != nil && len(s.Namespaces) == 0 {
		c.fail(field+".namespaces", "is empty; name some, or remove it for all")
	}
	c.allMatch(field+".excludeNamespaces", s.ExcludeNamespaces, dnsLabel)
	_, err := labels.Parse(s.Selector)
	c.must(field+".selector", err)
	keep := s.Keep()
	if keep.UndoLast, keep.UndoWithin = 0, 0; keep.IsZero() {
		c.warn(field, "nothing is ever pruned, so the storage will fill; set keepWithin, keepLast, keepDaily or another keep rule")
	}
}
