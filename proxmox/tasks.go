package proxmox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubepve/kubepve/internal/wait"
)

const (
	firstPoll = 10 * time.Millisecond
	// failureLogLines is how much of a failed task's log its error shows.
	failureLogLines = 5
	// patience is how many request timeouts a task may stay out of sight.
	patience = 4
)

// TaskID names a task. Proxmox calls it a UPID.
type TaskID string

var taskIDPattern = regexp.MustCompile(
	`^UPID:([A-Za-z0-9][A-Za-z0-9-]*):[[:xdigit:]]{8}:[[:xdigit:]]{8,9}:([[:xdigit:]]{8}):([^:\s]+):([^:\s]*):([^:\s]+):$`)

func (id TaskID) parse() (Task, error) {
	m := taskIDPattern.FindStringSubmatch(string(id))
	if m == nil {
		return Task{}, fmt.Errorf("%q is not a Proxmox task ID", id)
	}
	started, err := strconv.ParseInt(m[2], 16, 64)
	return Task{ID: id, Host: m[1], Started: time.Unix(started, 0), Type: m[3], Subject: m[4], User: m[5]}, err
}

// Task is a job that Proxmox runs in the background.
type Task struct {
	ID   TaskID
	Host string
	// Type is Proxmox's name for the job, such as "qmstart".
	Type string
	// Subject is usually a VMID, or "VMID@storage" for work on a volume.
	Subject string
	User    string
	Started time.Time
	Ended   time.Time
	Running bool
	// Status is "OK", "WARNINGS: n" or the reason for failing.
	Status string
}

// Failed reports whether the task has ended badly.
func (t Task) Failed() bool { return !t.Running && !succeeded(t.Status) }

func succeeded(status string) bool {
	return status == "OK" || strings.HasPrefix(status, "WARNINGS: ")
}

// TaskFilter narrows [Client.Tasks]. The zero value lists the last 50 tasks
// that have ended.
type TaskFilter struct {
	VMID int
	Type string
	// Failed lists only tasks that failed.
	Failed bool
	// Running lists the tasks that are running in place of those that have ended.
	Running bool
	Since   time.Time
	Limit   int
}

// Tasks lists a host's tasks, newest first. Without Sys.Audit on the host, only
// the token's own are listed.
func (c *Client) Tasks(ctx context.Context, host string, filter TaskFilter) ([]Task, error) {
	p := params{}
	p.set("vmid", formatCount(filter.VMID))
	p.set("typefilter", filter.Type)
	p.set("limit", formatCount(filter.Limit))
	if filter.Failed {
		p["errors"] = "1"
	}
	if filter.Running {
		p["source"] = "active"
	}
	if !filter.Since.IsZero() {
		p["since"] = formatTime(filter.Since)
	}
	rows, err := get[[]struct {
		UPID    TaskID
		Status  string
		EndTime number
	}](ctx, c, route("nodes", host, "tasks"), p)
	if err != nil {
		return nil, describe(err, "list the tasks of %s", host)
	}
	var tasks []Task
	for _, row := range rows {
		task, err := row.UPID.parse()
		if err != nil {
			return nil, describe(err, "list the tasks of %s", host)
		}
		if task.Running = row.EndTime == 0; !task.Running {
			task.Ended, task.Status = row.EndTime.time(), row.Status
		}
		// Proxmox counts a task with warnings among the errors.
		if task.Running == filter.Running && (!filter.Failed || task.Failed()) {
			tasks = append(tasks, task)
		}
	}
	slices.SortStableFunc(tasks, func(a, b Task) int { return b.Started.Compare(a.Started) })
	return tasks, nil
}

// TaskLog returns the last lines of a task's log.
func (c *Client) TaskLog(ctx context.Context, id TaskID, lastLines int) ([]string, error) {
	task, err := id.parse()
	if err != nil {
		return nil, err
	}
	type line struct{ T text }
	// Lines are counted from the start, so the end comes only with all of them.
	lines, err := get[[]line](ctx, c, route("nodes", task.Host, "tasks", string(id), "log"), params{"limit": "0"})
	if err != nil {
		return nil, describe(err, "read the log of task %s", id)
	}
	lines = lines[len(lines)-min(max(lastLines, 0), len(lines)):]
	return convert(lines, func(l line) string { return string(l.T) }), nil
}

// Wait waits for a task to end, and returns a [*TaskError] if it failed. It
// outlasts a few minutes of polling errors. If it gives up, or ctx ends, the
// task goes on and the error matches [ErrUncertain].
func (c *Client) Wait(ctx context.Context, id TaskID) error {
	task, err := id.parse()
	if err != nil {
		return err
	}
	var state struct{ Status, ExitStatus string }
	lastSeen := time.Now()
	err = c.poll(ctx, func() (done bool, err error) {
		state, err = get[struct{ Status, ExitStatus string }](ctx, c, route("nodes", task.Host, "tasks", string(id), "status"), nil)
		if err == nil {
			lastSeen = time.Now()
			return state.Status == "stopped", nil
		}
		if refusal, ok := errors.AsType[*APIError](err); ok && refusal.Status < 500 || time.Since(lastSeen) > patience*c.timeout {
			return false, err
		}
		return false, nil
	})
	if errors.Is(err, ErrNotFound) {
		// That the task is unknown must not read as proof that its VM is gone.
		return fmt.Errorf("%w: %s does not know task %s", ErrUncertain, task.Host, id)
	}
	if err != nil {
		return fmt.Errorf("%w: task %s may still be running: %w", ErrUncertain, id, err)
	}
	if state.ExitStatus == "OK" {
		return nil
	}
	if task.Status = state.ExitStatus; succeeded(task.Status) {
		return c.passOnWarnings(ctx, task)
	}
	log, _ := c.TaskLog(ctx, id, failureLogLines) // The status is reason enough without it.
	return &TaskError{Task: id, Status: state.ExitStatus, Log: log}
}

// passOnWarnings fails only for a warning that says that the task's work is not all done.
func (c *Client) passOnWarnings(ctx context.Context, task Task) (err error) {
	log, _ := c.TaskLog(ctx, task.ID, math.MaxInt) // Without it, the status is the warning.
	var warnings []string
	for _, line := range log {
		if warning, is := strings.CutPrefix(line, "WARN: "); is {
			warnings = append(warnings, warning)
		}
	}
	if len(warnings) == 0 {
		warnings = []string{"see the log of task " + string(task.ID) + ", which ended with " + task.Status}
	}
	for _, warning := range warnings {
		if c.onWarning != nil {
			c.onWarning(task, warning)
		}
		if means(warning, ErrDiskLeft) {
			err = errors.Join(err, fmt.Errorf("%w: %s", ErrDiskLeft, warning))
		}
	}
	return err
}

// poll calls look until it is done or fails. Each pause is a tenth of the time
// spent so far, so that polling adds about that share to short and long tasks.
func (c *Client) poll(ctx context.Context, look func() (done bool, err error)) error {
	for start := time.Now(); ; {
		if done, err := look(); done || err != nil {
			return err
		}
		if err := wait.Sleep(ctx, min(max(time.Since(start)/10, firstPoll), c.pollInterval)); err != nil {
			return err
		}
	}
}

// run starts a task and waits for it, within the bounds of its host and of the
// storages that it writes to.
func (c *Client) run(ctx context.Context, r request, host string, storages ...string) (TaskID, error) {
	release, err := c.acquire(ctx, host, storages)
	if err != nil {
		return "", err
	}
	defer release()
	var id TaskID
	if err := c.do(ctx, r, &id); err != nil || id == "" {
		return "", err
	}
	return id, c.Wait(ctx, id)
}
