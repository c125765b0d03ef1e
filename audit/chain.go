package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
)

// ErrNotFound is returned by [Client.Chain] for a claim that does not exist.
var ErrNotFound = errors.New("no such claim")

// LinkKind names a step on the way from a pod to its disk.
type LinkKind string

// The links of a chain, in order.
const (
	LinkPod        LinkKind = "pod"
	LinkClaim      LinkKind = "claim"
	LinkVolume     LinkKind = "volume"
	LinkAttachment LinkKind = "attachment"
	LinkNode       LinkKind = "node"
	LinkVM         LinkKind = "vm"
	LinkSlot       LinkKind = "slot"
	LinkDisk       LinkKind = "disk"
)

// LinkState says whether a link holds.
type LinkState string

const (
	// LinkOK holds.
	LinkOK LinkState = "ok"
	// LinkIdle is not there or not finished, and nothing says that it should be.
	LinkIdle LinkState = "idle"
	// LinkBroken is where to look.
	LinkBroken LinkState = "broken"
	// LinkUnknown could not be read.
	LinkUnknown LinkState = "unknown"
)

// Link is one step of a [Chain].
type Link struct {
	Kind   LinkKind  `json:"kind"`
	State  LinkState `json:"state"`
	Name   string    `json:"name,omitempty"`
	Detail string    `json:"detail,omitempty"`
}

// Chain is the way from a claim's pod to its disk.
type Chain struct {
	Volume   Volume    `json:"volume"`
	Links    []Link    `json:"links"`
	Findings []Finding `json:"findings,omitempty"`
	// FailedTask is the last Proxmox task that failed on the disk or, if none
	// names it, on its VM.
	FailedTask *FailedTask `json:"failedTask,omitempty"`
	// Warnings say what could not be read.
	Warnings []string `json:"warnings,omitempty"`
}

// FailedTask is a Proxmox task that ended badly.
type FailedTask struct {
	ID     string    `json:"id"`
	Type   string    `json:"type"`
	Host   string    `json:"host"`
	Time   time.Time `json:"time"`
	Status string    `json:"status"`
	// Log is the end of its log.
	Log []string `json:"log,omitempty"`
}

// Chain follows one claim from its pod to its disk, and marks where the way is
// broken. It fails with [ErrNotFound] or [csi.ErrOtherDriver].
func (c *Client) Chain(ctx context.Context, namespace, claim string) (*Chain, error) {
	if namespace == "" {
		return nil, fmt.Errorf("claim %s needs its namespace", claim)
	}
	s, err := c.survey(ctx, scope{namespace: namespace, snapshots: true, backups: true})
	if err != nil {
		return nil, err
	}
	report := s.examine(linkCheckers, nil, DoctorOptions{})
	trails := s.trails(report)
	i := slices.IndexFunc(trails, func(t trail) bool { return t.claim.Name == claim })
	if i < 0 {
		if slices.ContainsFunc(s.claims, func(other corev1.PersistentVolumeClaim) bool { return other.Name == claim }) {
			return nil, fmt.Errorf("claim %s/%s: %w", namespace, claim, csi.ErrOtherDriver)
		}
		return nil, fmt.Errorf("%w: %s/%s", ErrNotFound, namespace, claim)
	}
	t := trails[i]
	chain := &Chain{Volume: t.row(), Findings: t.findings, Warnings: s.warnings(report)}
	chain.Links = []Link{t.podLink(), t.claimLink(), s.volumeLink(t), t.attachmentLink(), t.nodeLink(), s.vmLink(t), t.slotLink(), t.diskLink()}
	for i, link := range chain.Links {
		for _, f := range t.findings {
			if f.link == link.Kind {
				chain.Links[i].State, chain.Links[i].Detail = LinkBroken, f.Summary
			}
		}
	}
	if chain.FailedTask, err = s.lastFailure(ctx, t, chain.Volume); err != nil {
		chain.Warnings = append(chain.Warnings, err.Error())
	}
	return chain, nil
}

func (t trail) podLink() Link {
	link := Link{Kind: LinkPod, State: LinkIdle, Detail: "no pod uses the claim"}
	if len(t.pods) == 0 {
		return link
	}
	pod := t.pods[0]
	link.Name, link.Detail = strings.Join(t.row().Pods, ", "), string(pod.Status.Phase)
	for _, c := range pod.Status.Conditions {
		switch {
		case c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue:
			link.State, link.Detail = LinkOK, "Ready"
		case c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable:
			link.State, link.Detail = LinkBroken, c.Message
		}
	}
	return link
}

func (t trail) claimLink() Link {
	link := Link{Kind: LinkClaim, State: LinkOK, Name: claimKey(t.claim), Detail: string(t.claim.Status.Phase)}
	if t.claim.Status.Phase == corev1.ClaimPending {
		link.State = LinkIdle
	} else if t.fenceUnknown != nil {
		link.State, link.Detail = LinkUnknown, link.Detail+"; whether it is fenced is not known"
	}
	return link
}

func (s *survey) volumeLink(t trail) Link {
	switch {
	case t.volume != nil:
		return Link{Kind: LinkVolume, State: LinkOK, Name: t.volume.pv.Name, Detail: t.volume.pv.Spec.Capacity.Storage().String()}
	case t.claim.Status.Phase == corev1.ClaimLost:
		return Link{Kind: LinkVolume, State: LinkBroken, Name: t.claim.Spec.VolumeName, Detail: "it has been deleted, or bound to another claim"}
	case len(t.pods) == 0:
		return Link{Kind: LinkVolume, State: LinkIdle, Detail: "not made yet"}
	}
	return Link{Kind: LinkVolume, State: LinkIdle, Detail: "not made yet; if that lasts, see " + s.commands.Kubectl("describe", "pvc", "-n", t.claim.Namespace, t.claim.Name)}
}

func (t trail) attachmentLink() Link {
	switch a := t.attachment; {
	case a == nil:
		return Link{Kind: LinkAttachment, State: LinkIdle}
	case a.DeletionTimestamp != nil:
		return Link{Kind: LinkAttachment, State: LinkIdle, Name: a.Name, Detail: "detaching"}
	case !a.Status.Attached:
		return Link{Kind: LinkAttachment, State: LinkIdle, Name: a.Name, Detail: "attaching"}
	}
	return Link{Kind: LinkAttachment, State: LinkOK, Name: t.attachment.Name, Detail: "attached"}
}

func (t trail) nodeLink() Link {
	switch n := t.node; {
	case n == nil && t.attachment != nil:
		return Link{Kind: LinkNode, State: LinkBroken, Name: t.attachment.Spec.NodeName, Detail: "the Node has been deleted"}
	case n == nil:
		return Link{Kind: LinkNode, State: LinkIdle}
	case !n.isReady():
		return Link{Kind: LinkNode, State: LinkBroken, Name: n.Name, Detail: "not Ready"}
	case !n.hasDriver:
		return Link{Kind: LinkNode, State: LinkBroken, Name: n.Name, Detail: "the driver's node plugin has not registered there"}
	}
	used, limit := t.node.slots()
	return Link{Kind: LinkNode, State: LinkOK, Name: t.node.Name, Detail: fmt.Sprintf("Ready, %d of %d slots taken", used, limit)}
}

func (s *survey) vmLink(t trail) Link {
	var vm *proxmox.VM
	switch {
	case t.holder != nil:
		vm = t.holder.vm
	case t.node != nil && t.node.unknown != nil:
		return Link{Kind: LinkVM, State: LinkUnknown, Detail: t.node.unknown.Error()}
	case t.node == nil || t.node.vm == nil:
		return Link{Kind: LinkVM, State: LinkIdle}
	default:
		vm = t.node.vm
	}
	link := Link{Kind: LinkVM, State: LinkOK, Name: strconv.Itoa(vm.Ref.VMID), Detail: vm.Name + " on " + vm.Ref.Host}
	if guest, _ := s.guest(vm.Ref.VMID); guest.State == proxmox.Stopped {
		link.State, link.Detail = LinkBroken, link.Detail+" is stopped"
	} else if vm.Lock != "" {
		link.Detail += ", locked for " + vm.Lock
	}
	return link
}

func (t trail) slotLink() Link {
	switch {
	case t.holder != nil:
		return Link{Kind: LinkSlot, State: LinkOK, Name: t.holder.disk.Slot}
	case t.node != nil && t.node.unknown != nil:
		return Link{Kind: LinkSlot, State: LinkUnknown}
	}
	return Link{Kind: LinkSlot, State: LinkIdle}
}

func (t trail) diskLink() Link {
	switch v := t.volume; {
	case v == nil:
		return Link{Kind: LinkDisk, State: LinkIdle}
	case v.diskUnknown != nil:
		return Link{Kind: LinkDisk, State: LinkUnknown, Name: string(v.id()), Detail: v.diskUnknown.Error()}
	case v.disk == nil:
		return Link{Kind: LinkDisk, State: LinkBroken, Name: string(v.id()), Detail: "missing"}
	default:
		return Link{Kind: LinkDisk, State: LinkOK, Name: string(v.id()), Detail: words.Size(v.disk.Size) + " on " + cmp.Or(v.handle.Zone, "shared storage")}
	}
}

// lastFailure looks through the logs of the newest failures, since a task's subject
// is only a VMID. It is the log that says which disk the task was about.
func (s *survey) lastFailure(ctx context.Context, t trail, row Volume) (*FailedTask, error) {
	const tasksListed, logsRead, linesKept = 200, 10, 20
	host := row.Host
	if t.node != nil && t.node.vm != nil {
		host = t.node.vm.Ref.Host
	}
	if t.volume == nil || t.volume.outside != nil || !s.online(host) {
		return nil, nil //nolint:nilerr // outside says why there is nothing to look up
	}
	tasks, err := s.client.proxmox.Tasks(ctx, host, proxmox.TaskFilter{Failed: true, Limit: tasksListed})
	if err != nil {
		return nil, err
	}
	vmid := strconv.Itoa(row.VMID)
	tasks = slices.DeleteFunc(tasks, func(task proxmox.Task) bool {
		onNode := s.byVMID[atoi(task.Subject)] != nil
		return task.Subject != vmid && !onNode && !strings.HasSuffix(task.Subject, "@"+row.Storage)
	})
	var onVM *FailedTask
	for _, task := range tasks[:min(len(tasks), logsRead)] {
		log, err := s.client.proxmox.TaskLog(ctx, task.ID, linesKept)
		if err != nil {
			return nil, err
		}
		failure := &FailedTask{ID: string(task.ID), Type: task.Type, Host: host, Time: task.Ended, Status: task.Status, Log: log}
		text := task.Status + strings.Join(log, "\n")
		if strings.Contains(text, row.Disk) {
			return failure, nil
		}
		if onVM == nil && task.Subject == vmid && !strings.Contains(text, "-pvc-") {
			onVM = failure
		}
	}
	if onVM == nil && row.Status != Attached && row.Status != Detached && !s.rights.Has("/nodes/"+host, "Sys.Audit") {
		return nil, fmt.Errorf("only the token's own tasks were searched for failures, since it lacks Sys.Audit on /nodes/%s", host)
	}
	return onVM, nil
}

// atoi returns 0 for what is no number.
func atoi(s string) int {
	n, _ := strconv.Atoi(s)
	return n
}
