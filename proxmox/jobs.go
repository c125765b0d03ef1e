package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

func haID(vmid int) string { return "vm:" + strconv.Itoa(vmid) }

// HAResource returns a VM's settings with the HA manager, such as "group" and
// "max_restart", or nil if it has none. It needs Sys.Audit on /.
func (c *Client) HAResource(ctx context.Context, vmid int) (Properties, error) {
	all, err := c.list(ctx, "/cluster/ha/resources")
	entry, _ := find(all, func(p Properties) bool { return p["sid"] == haID(vmid) })
	delete(entry, "sid")
	delete(entry, "type")
	return entry, describe(err, "list the HA resources")
}

// AddHAResource puts a VM under high availability, unless it is. It needs Sys.Console on /.
func (c *Client) AddHAResource(ctx context.Context, vmid int, entry Properties) error {
	if have, err := c.HAResource(ctx, vmid); err != nil || have != nil {
		return err
	}
	p := params(entry.clone())
	p["sid"] = haID(vmid)
	return describe(c.do(ctx, request{method: http.MethodPost, path: "/cluster/ha/resources", params: p}, nil), "put VM %d under HA", vmid)
}

// HARules lists the HA rules that name a VM. Proxmox 8 has none, and must not be asked.
func (c *Client) HARules(ctx context.Context, vmid int) (names []string, _ error) {
	rules, err := c.list(ctx, "/cluster/ha/rules")
	for _, rule := range rules {
		if slices.Contains(splitList(rule["resources"]), haID(vmid)) {
			names = append(names, rule["rule"])
		}
	}
	return names, describe(err, "list the HA rules")
}

// ReplicationJobs lists the storage replication jobs of a VM.
func (c *Client) ReplicationJobs(ctx context.Context, vmid int) (ids []string, _ error) {
	jobs, err := c.list(ctx, "/cluster/replication")
	for _, job := range jobs {
		if job["guest"] == strconv.Itoa(vmid) {
			ids = append(ids, job["id"])
		}
	}
	return ids, describe(err, "list the replication jobs")
}

// BackupJob is one of Proxmox's scheduled backups. Deleting a VM takes it off both
// lists, and deletes a job that included no other.
type BackupJob struct {
	ID                 string
	Included, Excluded []int
}

// BackupJobs lists the jobs. It needs Sys.Audit on /.
func (c *Client) BackupJobs(ctx context.Context) ([]BackupJob, error) {
	jobs, err := c.list(ctx, "/cluster/backup")
	vmids := func(list string) []int {
		return convert(splitList(list), func(s string) int { return parseCount(s, 0) })
	}
	return convert(jobs, func(p Properties) BackupJob {
		return BackupJob{ID: p["id"], Included: vmids(p["vmid"]), Excluded: vmids(p["exclude"])}
	}), describe(err, "list the backup jobs")
}

// AddToBackupJob names a VM in a job: among those that it includes or, if it includes
// none by name, among those that it leaves out. It needs Sys.Modify on /.
func (c *Client) AddToBackupJob(ctx context.Context, id string, vmid int) error {
	jobs, err := c.BackupJobs(ctx)
	if err != nil {
		return err
	}
	job, found := find(jobs, func(j BackupJob) bool { return j.ID == id })
	if !found {
		return fmt.Errorf("backup job %s %w", id, ErrNotFound)
	}
	key, named := "vmid", job.Included
	if len(named) == 0 {
		key, named = "exclude", job.Excluded
	}
	if slices.Contains(named, vmid) {
		return nil
	}
	p := params{key: strings.Join(convert(append(named, vmid), strconv.Itoa), ",")}
	if key == "exclude" {
		p["all"] = "1"
	}
	return describe(c.do(ctx, request{method: http.MethodPut, path: route("cluster", "backup", id), params: p, repeatable: true}, nil), "add VM %d to backup job %s", vmid, id)
}
