package spec

import (
	"time"

	"github.com/kubepve/kubepve/snapshot/backup/location"
	"github.com/kubepve/kubepve/snapshot/manifests"
)

// Backups describes CronJobs that take and prune backups. Give the fields of
// one schedule here, or several under schedules.
type Backups struct {
	// The repository, which "backup init" has made: sftp://USER@HOST/PATH, s3://BUCKET/PREFIX, or
	// the directory at which repositoryClaim is mounted.
	Repository string `json:"repository" jsonschema:"required"`
	// The Secret, in the driver's namespace, with KUBEPVE_REPOSITORY_PASSWORD, and for S3 with
	// AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
	RepositorySecret string `json:"repositorySecret,omitempty" jsonschema:"default=kubepve-repository"`
	// A claim, in the driver's namespace, that holds a repository which is a directory. It should
	// be on other hardware than the volumes, as on NFS.
	RepositoryClaim string `json:"repositoryClaim,omitempty"`
	// The most bytes to copy in a second, such as 20Mi. Default: no limit.
	LimitRate Size `json:"limitRate,omitempty"`
	// How long a run may take before it is ended.
	Deadline Duration `json:"deadline,omitempty" jsonschema:"default=24h"`

	// The rest is as for snapshots.
	Snapshots `json:",inline"`
}

// Backup returns what every schedule of these has in common.
func (b *Backups) Backup() *manifests.Backup {
	return &manifests.Backup{Repository: b.Repository, LimitRate: int64(b.LimitRate), Deadline: b.Deadline.Std()}
}

func (b *Backups) resolve(c *checker, field string) {
	if b.Repository != "" {
		_, err := location.Parse(b.Repository)
		c.must(field+".repository", err)
		c.must(field+".repository", b.Backup().CheckClaim(b.RepositoryClaim))
	}
	c.matches(field+".repositorySecret", b.RepositorySecret, dnsName)
	c.matches(field+".repositoryClaim", b.RepositoryClaim, dnsName)
	if b.Deadline.Std() < time.Minute {
		c.fail(field+".deadline", "must be at least a minute")
	}
	b.Snapshots.resolve(c, field)
	for i, one := range b.All() {
		at := field
		if len(b.Schedules) > 0 {
			at = item(field+".schedules", i)
		}
		if one.KeepUndoLast != 0 || one.KeepUndoWithin != 0 {
			c.fail(at, "a repository has no undo copies; move keepUndoLast and keepUndoWithin to snapshots")
		}
	}
}
