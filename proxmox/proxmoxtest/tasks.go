package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const defaultPage = 50

type task struct {
	id, kind, subject, user string
	host                    *host
	started, ended          time.Time
	// status is empty while the task runs.
	status   string
	log      []string
	warnings int
	// failure is an injected reason to fail.
	failure string
	aborted bool
}

var errInterrupted = errors.New("received interrupt")

// fork starts a task and returns its ID as the reply.
func (s *Simulator) fork(c *call, kind, subject string, body func(*task) error) (any, error) {
	t := &task{kind: kind, subject: subject, user: c.token, host: c.host, started: time.Now(), failure: c.failTask}
	t.id = fmt.Sprintf("UPID:%s:%08X:%08X:%08X:%s:%s:%s:", c.host.Name, 1000+len(s.tasks), 1, t.started.Unix(), kind, subject, t.user)
	s.tasks, s.tasksBy[t.id] = append(s.tasks, t), t
	s.background(func() {
		err := body(t)
		t.ended = time.Now()
		switch {
		case err != nil:
			t.status, _, _ = strings.Cut(err.Error(), "\n")
			t.print("TASK ERROR: %s", t.status)
		case t.warnings > 0:
			t.status = fmt.Sprintf("WARNINGS: %d", t.warnings)
			t.print("TASK %s", t.status)
		default:
			t.status = "OK"
			t.print("TASK OK")
		}
	})
	return t.id, nil
}

func (s *Simulator) forkOnVM(c *call, kind string, work func(*task, *guest) error) (any, error) {
	return s.fork(c, kind, strconv.Itoa(c.vmid), func(t *task) error {
		return s.workOnVM(c, t, func(g *guest) error { return work(t, g) })
	})
}

// workOnVM holds the VM's file lock while a task takes its time and then works.
func (s *Simulator) workOnVM(c *call, t *task, work func(*guest) error) error {
	return s.lockVM(c, func(g *guest) error {
		if err := s.takeTime(t); err != nil {
			return err
		}
		return work(g)
	})
}

// takeTime spends the task's time, and then fails it if a fault says so.
func (s *Simulator) takeTime(t *task) error {
	d, ok := s.timing.Tasks[t.kind]
	if !ok {
		d = s.timing.Task
	}
	if s.await(d, func() bool { return t.aborted }) || s.ctx.Err() != nil {
		return errInterrupted
	}
	if t.failure != "" {
		return errors.New(t.failure)
	}
	return nil
}

func (t *task) print(format string, args ...any) { t.log = append(t.log, fmt.Sprintf(format, args...)) }

func (t *task) row() object {
	return object{"upid": t.id, "node": t.host.Name, "type": t.kind, "id": t.subject, "user": t.user, "starttime": t.started.Unix()}
}

// Settle waits until no task is running.
func (s *Simulator) Settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.ctx.Err() == nil && slices.ContainsFunc(s.tasks, func(t *task) bool { return t.status == "" }) {
		s.changed.Wait()
	}
}

func (s *Simulator) taskInPath(c *call) (*task, error) {
	t := s.tasksBy[c.http.PathValue("upid")]
	if t == nil || t.host != c.host {
		return nil, badParam("upid", "no such task")
	}
	if t.user != c.token {
		return t, c.need("/nodes/"+c.host.Name, "Sys.Audit")
	}
	return t, nil
}

func (s *Simulator) getTaskStatus(c *call) (any, error) {
	t, err := s.taskInPath(c)
	if err != nil {
		return nil, err
	}
	if t.status == "" {
		return with(t.row(), "status", "running"), nil
	}
	return with(with(t.row(), "status", "stopped"), "exitstatus", t.status), nil
}

func (s *Simulator) getTaskLog(c *call) (any, error) {
	t, err := s.taskInPath(c)
	if err != nil {
		return nil, err
	}
	rows := []object{}
	for i, line := range t.log {
		rows = append(rows, object{"n": i + 1, "t": line})
	}
	return c.page(rows), nil
}

func (s *Simulator) listTasks(c *call) (any, error) {
	rows, source := []object{}, cmp.Or(c.params["source"], "archive")
	auditor := c.may("/nodes/"+c.host.Name, "Sys.Audit")
	for _, t := range slices.Backward(s.tasks) {
		running := t.status == ""
		switch {
		case t.host != c.host, t.user != c.token && !auditor,
			source == "archive" && running, source == "active" && !running,
			c.isSet("errors") && t.status == "OK",
			cmp.Or(c.params["vmid"], t.subject) != t.subject,
			cmp.Or(c.params["typefilter"], t.kind) != t.kind,
			t.started.Unix() < int64(c.number("since", 0)):
		case running:
			rows = append(rows, with(t.row(), "status", "RUNNING"))
		default:
			rows = append(rows, with(with(t.row(), "status", t.status), "endtime", t.ended.Unix()))
		}
	}
	return c.page(rows), nil
}

func (c *call) page(rows []object) []object {
	rows = rows[min(c.number("start", 0), len(rows)):]
	return rows[:min(cmp.Or(c.number("limit", defaultPage), len(rows)), len(rows))]
}
