package auditcmd

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/bars"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
)

func printVolumes(w io.Writer, volumes []audit.Volume, withNamespace, withBackups, wide bool) error {
	header := strings.Fields("NAMESPACE CLAIM STATUS POD NODE VM SLOT HOST STORAGE SIZE ENCRYPTED SNAPSHOT BACKUP CLASS VOLUME DISK SNAPSHOT-NAME PROBLEMS")
	const wideColumns = 5
	from, to := 1, len(header)-wideColumns
	if withNamespace {
		from = 0
	}
	if wide {
		to = len(header)
	}
	shown := func(cells []string) []string {
		if i := len(header) - wideColumns - 1; !withBackups {
			return slices.Concat(cells[from:i], cells[i+1:to])
		}
		return cells[from:to]
	}
	table := shell.Table(w, shown(header)...)
	for _, v := range volumes {
		pods := strings.Join(v.Pods, ",")
		if len(v.Pods) > 1 && !wide {
			pods = fmt.Sprintf("%s+%d", v.Pods[0], len(v.Pods)-1)
		}
		table.Row(shown([]string{
			v.Namespace, v.Claim, string(v.Status), pods, v.Node, vmid(v.VMID), v.Slot, v.Host, v.Storage,
			words.Size(v.Size), map[bool]string{true: "yes", false: "no"}[v.Encrypted], snapshotAge(v), backupAge(v),
			v.Class, v.PersistentVolume, v.Disk, v.Snapshot, joinChecks(v.Problems, ","),
		})...)
	}
	return table.Flush()
}

func vmid(id int) string {
	if id == 0 {
		return ""
	}
	return strconv.Itoa(id)
}

func snapshotAge(v audit.Volume) string { return age(v.SnapshotTime, v.Snapshot, v.SnapshotsUnknown) }

func backupAge(v audit.Volume) string { return age(v.BackupTime, v.Backup, v.BackupsUnknown) }

func age(created time.Time, name string, unknown bool) string {
	switch {
	case name != "":
		return shell.Age(created)
	case unknown:
		return "unknown"
	}
	return "none"
}

func printNodes(sh *shell.Shell, w io.Writer, nodes []audit.NodeUsage) error {
	table := shell.Table(w, "NODE", "HOST", "VM", "SLOTS", "USE")
	for _, n := range nodes {
		// A cell for each slot.
		bar := bars.Bar(int64(n.Used), int64(n.Limit), bars.Style{Width: n.Limit, Color: sh.Color(w)})
		table.Row(n.Node, n.Host, vmid(n.VMID), fmt.Sprintf("%d/%d", n.Used, n.Limit), bar)
	}
	return table.Flush()
}

func printStorages(sh *shell.Shell, w io.Writer, storages []audit.StorageUsage) error {
	table := shell.Table(w, "STORAGE", "HOST", "TYPE", "VOLUMES", "PROVISIONED", "USED", "TOTAL", "USE")
	for _, s := range storages {
		used, total, bar := "", "", "unknown"
		if s.Total > 0 {
			used, total = words.Size(s.Used), words.Size(s.Total)
			bar = fmt.Sprintf("%s %3.0f%%", bars.Bar(s.Used, s.Total, bars.Style{Color: sh.Color(w)}), 100*float64(s.Used)/float64(s.Total))
		}
		table.Row(s.Storage, cmp.Or(s.Host, "(shared)"), s.Type, strconv.Itoa(s.Volumes), words.Size(s.Provisioned), used, total, bar)
	}
	return table.Flush()
}

var marks = map[audit.LinkState]struct {
	text  string
	style shell.Style
}{
	audit.LinkOK:      {"ok    ", shell.Green},
	audit.LinkIdle:    {"-     ", shell.Faint},
	audit.LinkBroken:  {"BROKEN", shell.Red},
	audit.LinkUnknown: {"?     ", shell.Yellow},
}

func (c *connection) printChain(w io.Writer, chain *audit.Chain) error {
	sh := c.sh
	var out strings.Builder
	for depth, link := range chain.Links {
		branch := ""
		if depth > 0 {
			branch = strings.Repeat("  ", depth-1) + "└ "
		}
		name := link.Name
		if link.Kind == audit.LinkAttachment && len(name) > 16 {
			name = name[:16] + "…" // The rest is more of a hash.
		}
		line := fmt.Sprintf("%s %s%s %s", sh.Paint(w, marks[link.State].style, marks[link.State].text), branch, link.Kind, sh.Paint(w, shell.Bold, cmp.Or(name, "(none)")))
		if link.Detail != "" {
			line += ": " + link.Detail
		}
		fmt.Fprintln(&out, line)
	}
	if v := chain.Volume; v.Snapshot != "" {
		fmt.Fprintf(&out, "\nNewest snapshot: %s, %s old\n", v.Snapshot, shell.Age(v.SnapshotTime))
	} else if v.PersistentVolume != "" {
		fmt.Fprintf(&out, "\nNewest snapshot: %s\n", snapshotAge(v))
	}
	if v := chain.Volume; v.Backup != "" {
		fmt.Fprintf(&out, "Newest backup: %s, %s old\n", v.Backup, backupAge(v))
	} else if v.PersistentVolume != "" && c.seesBackups() {
		fmt.Fprintf(&out, "Newest backup: %s\n", backupAge(v))
	}
	if task := chain.FailedTask; task != nil {
		fmt.Fprintf(&out, "\nLast failed Proxmox task: %s on %s, %s ago\n  %s\n", task.Type, task.Host, shell.Age(task.Time), task.ID)
		for _, line := range task.Log {
			fmt.Fprintf(&out, "  | %s\n", line)
		}
	}
	for _, finding := range chain.Findings {
		fmt.Fprintf(&out, "\n%s", c.describeFinding(w, finding))
	}
	_, err := io.WriteString(w, out.String())
	return err
}
