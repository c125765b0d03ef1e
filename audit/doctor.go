package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// DoctorOptions tunes [Client.Doctor]. The zero value runs every check.
type DoctorOptions struct {
	// Skip lists checks to leave out. They are reported as not checked.
	Skip []Check
	// SnapshotAge is how old a claim's newest snapshot may be, by default 48 hours.
	SnapshotAge time.Duration
	// WithoutSnapshots lists namespaces whose claims need none.
	WithoutSnapshots []string
	// SnapshotsKept is how many snapshots of each claim are kept by schedules that
	// are no CronJob, such as a systemd timer. CronJobs are read.
	SnapshotsKept int
	// BackupAge is how old a claim's newest backup may be. By default that follows
	// from its CronJob, or else from how often it has had one.
	BackupAge time.Duration
	// WithoutBackups lists namespaces whose claims need none.
	WithoutBackups []string
	// TokenNotice is how long before a token or a certificate expires to warn, by
	// default 14 days.
	TokenNotice time.Duration
}

type checker struct {
	check Check
	run   func(*examination)
}

// linkCheckers look for a break between a pod and its disk.
var linkCheckers = []checker{
	{GhostDisk, checkGhosts},
	{AttachmentWithoutDisk, checkAttachedDisks},
	{AttachmentFailing, checkAttachmentErrors},
	{DiskInTwoVMs, checkSharedDisks},
	{DetachStuck, checkDetaches},
	{DiskMissing, checkDisksExist},
	{TopologyLabel, checkTopology},
	{ProviderID, checkProviderIDs},
	{VolumeUnreachable, checkVolumesReachable},
	{RestoreUnfinished, checkOperations(false)},
	{FenceUp, checkOperations(true)},
}

var checkers = slices.Concat(linkCheckers, []checker{
	{DriverDown, checkDriverRuns},
	{DriverRegion, checkDriverRegion},
	{ClassUnreachable, checkClassesReachable},
	{ClaimUnbound, checkClaims},
	{VMIdentity, checkVMIdentity},
	{BootDiskInSlot, checkBootDisks},
	{VolumeReleased, checkReleased},
	{DiskWithoutVolume, checkStrayDisks},
	{SlotsLow, checkSlots},
	{DrainLacksSlots, checkDrainSlots},
	{DrainLacksNode, checkDrainNodes},
	{ControlPlanesTogether, checkControlPlanes},
	{HostMaintenance, checkMaintenance},
	{TokenPrivileges, checkPrivileges},
	{TokenExpiry, checkExpiry},
	{CertificateExpiry, checkCertificates},
	{PoolData, checkPoolData},
	{PoolMetadata, checkPoolMetadata},
	{VolumeGroupMetadata, checkVolumeGroups},
	{OwnerVMID, checkOwnerVMIDs},
	{EncryptionSecret, checkPassphrases},
	{EncryptionMemory, checkPluginMemory},
	{SnapshotOld, checkSnapshots},
	{BackupOld, checkBackups},
	{BackupDamaged, checkBackupDamage},
})

// Checks returns the names of all checks.
func Checks() []Check {
	names := make([]Check, len(checkers))
	for i, c := range checkers {
		names[i] = c.check
	}
	return names
}

// Doctor runs the checks on the whole cluster, and changes nothing. It fails only
// if it cannot list the cluster's objects or reach Proxmox at all; whatever else
// it cannot read is in [Report.NotChecked].
func (c *Client) Doctor(ctx context.Context, opts DoctorOptions) (*Report, error) {
	for _, check := range opts.Skip {
		if !slices.Contains(Checks(), check) {
			return nil, fmt.Errorf("there is no check %q to skip; there are %v", check, Checks())
		}
	}
	if opts.SnapshotAge < 0 || opts.BackupAge < 0 || opts.TokenNotice < 0 || opts.SnapshotsKept < 0 {
		return nil, errors.New("the ages of snapshots and backups, the number of snapshots and the notice for tokens cannot be negative")
	}
	opts.SnapshotAge, opts.TokenNotice = cmp.Or(opts.SnapshotAge, 48*time.Hour), cmp.Or(opts.TokenNotice, 14*24*time.Hour)
	runs := func(check Check) bool { return !slices.Contains(opts.Skip, check) }
	s, err := c.survey(ctx, scope{setup: true, snapshots: runs(SnapshotOld), backups: runs(BackupOld) || runs(BackupDamaged)})
	if err != nil {
		return nil, err
	}
	setup := s.readSetup(ctx, opts)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return s.examine(checkers, setup, opts), nil
}

func (s *survey) examine(checkers []checker, setup *setup, opts DoctorOptions) *Report {
	report := &Report{Time: s.now, Findings: []Finding{}, NotChecked: []Gap{}, Passed: []Check{}}
	for _, c := range checkers {
		e := &examination{survey: s, setup: setup, options: opts, check: c.check, report: report}
		before := len(report.Findings) + len(report.NotChecked)
		if slices.Contains(opts.Skip, c.check) {
			e.blind(errors.New("skipped as asked"))
		} else {
			c.run(e)
		}
		if len(report.Findings)+len(report.NotChecked) == before {
			report.Passed = append(report.Passed, c.check)
		}
	}
	report.sort()
	return report
}
