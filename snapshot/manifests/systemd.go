package manifests

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/kubepve/kubepve/internal/calendar"
	"github.com/kubepve/kubepve/internal/duration"
)

// SystemdOptions describes a schedule that runs on a Proxmox host.
type SystemdOptions struct {
	Schedule
	// Name defaults to [DefaultName] and the schedule's.
	Name string
	// OnCalendar is in the format of systemd.time(7). It defaults to 03:00
	// each day.
	OnCalendar string
	// Program defaults to /usr/local/bin/kubectl-pve.
	Program string
	// Kubeconfig defaults to /etc/kubepve/kubeconfig.
	Kubeconfig string
	// PasswordFile holds the password of a repository, for a schedule of backups.
	// It defaults to /etc/kubepve/repository-password.
	PasswordFile string
}

// Unit is a file for /etc/systemd/system.
type Unit struct {
	Name    string `json:"name"`
	Content string `json:"content"`
}

const serviceUnit = `[Unit]
Description=%s Kubernetes volumes
Wants=network-online.target
After=network-online.target pve-cluster.service pveproxy.service

[Service]
Type=oneshot
User=root
# PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN, unless the driver's Secret is read.
%sEnvironmentFile=-/etc/kubepve/env
TimeoutStartSec=%s
ExecStart=%s
`

const timerUnit = `[Unit]
Description=%s Kubernetes volumes on a schedule

[Timer]
OnCalendar=%s
Persistent=true

[Install]
WantedBy=timers.target
`

// Systemd returns a service and its timer. The service works on its own host
// directly, and reaches any other over SSH.
func Systemd(opts SystemdOptions) ([]Unit, error) {
	name := opts.name(opts.Name)
	when := cmp.Or(opts.OnCalendar, "*-*-* 03:00:00")
	program := cmp.Or(opts.Program, "/usr/local/bin/kubectl-pve")
	problems := []error{opts.check("/etc/kubepve/env"), checkName("the unit", name), calendar.CheckOnCalendar(when)}
	if !path.IsAbs(program) {
		problems = append(problems, fmt.Errorf("the program %q needs an absolute path", program))
	}
	if opts.PasswordFile != "" && (opts.Backup == nil || !path.IsAbs(opts.PasswordFile)) {
		problems = append(problems, errors.New("the password's file is for a schedule of backups, and needs an absolute path"))
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}

	words := append([]string{program}, opts.args()...)
	verb, note := "Snapshot", ""
	if opts.Backup != nil {
		verb = "Back up"
		words = append(words, "--password-file="+cmp.Or(opts.PasswordFile, "/etc/kubepve/repository-password"))
		if keys := opts.Backup.SecretKeys()[1:]; len(keys) > 0 {
			note = "# Also " + strings.Join(keys, " and ") + ". Let only root read it.\n"
		}
	}
	words = append(words, "--local", "--kubeconfig="+cmp.Or(opts.Kubeconfig, "/etc/kubepve/kubeconfig"))
	for i, word := range words {
		words[i] = unitWord(word)
	}
	return []Unit{
		{Name: name + ".service", Content: fmt.Sprintf(serviceUnit, verb, note, duration.Format(opts.deadline()), strings.Join(words, " "))},
		{Name: name + ".timer", Content: fmt.Sprintf(timerUnit, verb, when)},
	}, nil
}

// unitWord writes one argument so that systemd neither splits nor expands it.
func unitWord(word string) string {
	word = strings.NewReplacer("%", "%%", "$", "$$").Replace(word)
	if quoted := strconv.Quote(word); strings.ContainsAny(word, " ';") || quoted != `"`+word+`"` {
		return quoted
	}
	return word
}
