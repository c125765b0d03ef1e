package auditcmd

import (
	"context"
	"errors"
	"time"

	"github.com/kubepve/kubepve/audit"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/connect"
	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup"
	"github.com/kubepve/kubepve/snapshot/backup/location"
)

// listTimeout keeps a repository that hangs from holding back all other checks.
const listTimeout = 2 * time.Minute

// lister opens the repository only when it is asked, so that one which
// is out of reach is a check that could not run, and no failure.
type lister func(context.Context) ([]snapshot.Backup, error)

func (l lister) Backups(ctx context.Context) ([]snapshot.Backup, error) { return l(ctx) }

func (c *connection) backups() audit.Backups {
	return lister(func(ctx context.Context) ([]snapshot.Backup, error) {
		opts, err := c.repository.Options(c.sh, c.hosts.SSH(c.sh))
		if err != nil {
			return nil, err
		}
		if at, _ := location.Parse(opts.Location); at.Kind == location.SFTP && c.noHosts {
			return nil, errors.New("the repository is reached by SSH, which --no-ssh rules out")
		}
		ctx, cancel := context.WithTimeoutCause(ctx, listTimeout, errors.New("the repository did not answer in time"))
		defer cancel()
		repository, err := backup.Open(ctx, opts)
		if err != nil {
			return nil, connect.ExplainRepository(err)
		}
		defer repository.Close()
		return repository.Backups(ctx)
	})
}

func (c *connection) seesBackups() bool { return c.repository != nil && c.repository.IsSet(c.sh) }
