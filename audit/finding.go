package audit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kubepve/kubepve/cmdline"
)

// Check names one kind of fault. The names are stable.
type Check string

// The checks. The manual's page on volumes says what each looks for.
const (
	GhostDisk             Check = "ghost-disk"
	AttachmentWithoutDisk Check = "attachment-without-disk"
	AttachmentFailing     Check = "attachment-failing"
	DiskInTwoVMs          Check = "disk-in-two-vms"
	DetachStuck           Check = "detach-stuck"
	BootDiskInSlot        Check = "boot-disk-in-slot"
	DiskMissing           Check = "disk-missing"
	VolumeUnreachable     Check = "volume-unreachable"
	ClassUnreachable      Check = "class-unreachable"
	ClaimUnbound          Check = "claim-unbound"
	DriverDown            Check = "driver-down"
	DriverRegion          Check = "driver-region"
	VolumeReleased        Check = "volume-released"
	DiskWithoutVolume     Check = "disk-without-volume"
	SlotsLow              Check = "slots-low"
	DrainLacksSlots       Check = "drain-lacks-slots"
	DrainLacksNode        Check = "drain-lacks-node"
	TopologyLabel         Check = "topology-label"
	ProviderID            Check = "provider-id"
	VMIdentity            Check = "vm-identity"
	ControlPlanesTogether Check = "control-planes-together"
	TokenPrivileges       Check = "token-privileges"
	TokenExpiry           Check = "token-expiry"
	CertificateExpiry     Check = "certificate-expiry"
	PoolData              Check = "pool-data"
	PoolMetadata          Check = "pool-metadata"
	VolumeGroupMetadata   Check = "volume-group-metadata"
	OwnerVMID             Check = "owner-vmid"
	EncryptionSecret      Check = "encryption-secret"
	EncryptionMemory      Check = "encryption-memory"
	SnapshotOld           Check = "snapshot-old"
	BackupOld             Check = "backup-old"
	BackupDamaged         Check = "backup-damaged"
	RestoreUnfinished     Check = "restore-unfinished"
	FenceUp               Check = "fence-up"
	HostMaintenance       Check = "host-maintenance"
)

// Severity says how much a finding matters.
type Severity string

const (
	// Error is something that is broken, or can lose data.
	Error Severity = "error"
	// Warning is something that will hurt if it is left.
	Warning Severity = "warning"
	// Info is worth knowing, and normal on many healthy clusters.
	Info Severity = "info"
)

var severities = []Severity{Error, Warning, Info}

// Finding is one fault.
type Finding struct {
	// ID is "check:subject". It stays the same for as long as the fault does.
	ID       string   `json:"id"`
	Check    Check    `json:"check"`
	Severity Severity `json:"severity"`
	// Subject is a claim as namespace/name, a node, a disk, a token or the like.
	Subject  string   `json:"subject"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	// Mend is a command. Those of Proxmox (qm, pvesh, pveum, lvextend) are for a
	// root shell on a host. Words in capitals are for the reader to fill in.
	Mend string `json:"mend"`
	// Repairs are what [Client.Fix] would do about it.
	Repairs []Repair `json:"repairs,omitempty"`

	// volume or node is where the fault lies, and link its place in their chains.
	volume *volume
	node   *node
	link   LinkKind
}

// Gap is a check that could not run, or not on everything.
type Gap struct {
	Check  Check  `json:"check"`
	Reason string `json:"reason"`
}

// Report is what [Client.Doctor] found.
type Report struct {
	Time time.Time `json:"time"`
	// Findings are sorted by severity, the worst first.
	Findings   []Finding `json:"findings"`
	NotChecked []Gap     `json:"notChecked"`
	// Passed are the checks that ran in full and found nothing.
	Passed []Check `json:"passed"`
}

// Count returns the number of findings with a severity.
func (r *Report) Count(severity Severity) (n int) {
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

// Healthy reports whether there is no error and no warning. Some checks may still
// not have run; see NotChecked.
func (r *Report) Healthy() bool { return r.Count(Error)+r.Count(Warning) == 0 }

// examination is one check at work on a survey.
type examination struct {
	*survey
	setup   *setup
	options DoctorOptions
	check   Check
	report  *Report
}

func (e *examination) found(f Finding) {
	f.Check, f.ID = e.check, string(e.check)+":"+f.Subject
	e.report.Findings = append(e.report.Findings, f)
}

// blind records why the check could not look at something. It ignores nil.
func (e *examination) blind(reasons ...error) (isBlind bool) {
	for _, reason := range reasons {
		if reason == nil {
			continue
		}
		isBlind = true
		if gap := (Gap{e.check, reason.Error()}); !slices.Contains(e.report.NotChecked, gap) {
			e.report.NotChecked = append(e.report.NotChecked, gap)
		}
	}
	return isBlind
}

func (r *Report) sort() {
	order := Checks()
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(
			cmp.Compare(slices.Index(severities, a.Severity), slices.Index(severities, b.Severity)),
			cmp.Compare(slices.Index(order, a.Check), slices.Index(order, b.Check)),
			cmp.Compare(a.Subject, b.Subject))
	})
}

// hostCommand writes a command for a root shell on a Proxmox host.
func hostCommand(args ...any) string {
	texts := make([]string, len(args))
	for i, arg := range args {
		texts[i] = fmt.Sprint(arg)
	}
	return cmdline.Join(texts...)
}
