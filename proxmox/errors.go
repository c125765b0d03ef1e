package proxmox

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Match these with [errors.Is].
var (
	// ErrNotFound means that the object is proved not to exist. For a VM the
	// proof is that its VMID is free in the whole cluster.
	ErrNotFound = errors.New("does not exist")
	// ErrNotVisible means that a VMID is in use, but by something that is hidden
	// from the token, or is on another host, or is a container.
	ErrNotVisible = errors.New("exists, but is not visible")
	// ErrExists means that the name or VMID is taken.
	ErrExists = errors.New("already exists")
	// ErrLocked means that another operation holds the object.
	ErrLocked = errors.New("is locked")
	// ErrConflict means that a VM's config changed after its digest was read.
	ErrConflict = errors.New("was changed by someone else")
	// ErrUnauthorized means that Proxmox refuses the token.
	ErrUnauthorized = errors.New("the token is refused")
	// ErrForbidden means that the token lacks a privilege.
	ErrForbidden = errors.New("the token lacks a privilege")
	// ErrUnreachable means that no endpoint answered, or that the one that did
	// could not reach the host in question.
	ErrUnreachable = errors.New("cannot reach Proxmox")
	// ErrUntrusted means that an endpoint's certificate could not be verified.
	ErrUntrusted = errors.New("cannot trust the certificate of Proxmox")
	// ErrUncertain means that a change was asked for and its outcome is unknown.
	ErrUncertain = errors.New("the change may or may not have been made")
	// ErrAgentNotReady means that the VM or its guest agent is not running.
	ErrAgentNotReady = errors.New("the guest agent does not answer")

	// ErrDiskLeft means that a VM is deleted, but one of its disks is not.
	ErrDiskLeft = errors.New("the VM is deleted, but not all of its disks")
	// errNoAddress is the reply for a host that was removed or renamed, or is offline and not in DNS.
	errNoAddress = errors.New("the host has no address")
	// errNoConfig is Proxmox's reply both for a VM that is gone and for one that
	// is on another host.
	errNoConfig = errors.New("no config on this host")
	// errNotBegun is a wait for a lock that ran out, or a task's worker that a busy daemon
	// killed before it told it to start: the end of another task interrupts its wait.
	errNotBegun       = errors.New("nothing was done")
	errAlreadyRunning = errors.New("already running")
	errFileExists     = errors.New("file exists")
)

const lockTimeout = `can't lock file .* got timeout|got lock request timeout`

// meanings recognises Proxmox's messages, since nearly every failure is a 500.
var meanings = map[error]*regexp.Regexp{
	ErrNotFound:       regexp.MustCompile(`\brole '[^']*' does not exist|no such (user|token|task)\b`),
	ErrExists:         regexp.MustCompile(`\b((VM|CT) \d+|(role|user) '[^']*'|Token) already exists|guest ID \d+ is already in use`),
	ErrLocked:         regexp.MustCompile(`\b(VM|CT) is locked|` + lockTimeout),
	ErrConflict:       regexp.MustCompile(`file change by other user|detected modified configuration`),
	ErrAgentNotReady:  regexp.MustCompile(`VM \d+ (is )?not running|guest agent is not running|qmp command 'guest-|qga command 'guest-`),
	ErrDiskLeft:       regexp.MustCompile(`(?i)could not remove disk`),
	errNoAddress:      regexp.MustCompile(`hostname lookup '[^']*' failed`),
	errNoConfig:       regexp.MustCompile(`Configuration file '[^']*' does not exist|unable to find configuration file`),
	errNotBegun:       regexp.MustCompile(lockTimeout + `|start worker failed`),
	errAlreadyRunning: regexp.MustCompile(`VM \d+ already running`),
	errFileExists:     regexp.MustCompile(`refusing to override existing file`),
}

func means(message string, target error) bool {
	for meaning, pattern := range meanings {
		if meaning == target { //nolint:errorlint // Is methods compare directly.
			return pattern.MatchString(message)
		}
	}
	return false
}

// The statuses with which one host says that it could not pass a request on.
const (
	statusNotForwarded = 595
	statusNoAnswer     = 596
	statusAnswerBroken = 597
)

// APIError is a request that Proxmox refused.
type APIError struct {
	Method  string
	Path    string
	TokenID string
	Status  int
	Message string
	// Params says what is wrong with each parameter, after a status of 400.
	Params map[string]string
}

func (e *APIError) Error() string {
	switch {
	case e.Status == http.StatusUnauthorized:
		return "Proxmox refuses the API token " + e.TokenID + "; check its ID and secret, and that neither it nor its user has expired"
	case e.Status == http.StatusForbidden:
		return e.detail() + "; grant that to " + e.TokenID + ", and also to its user if the token is privilege-separated"
	case means(e.Message, errNoAddress):
		return fmt.Sprintf("%v: %s; the host is offline, or was removed or renamed", ErrUnreachable, e.Message)
	case e.unreachable():
		return fmt.Sprintf("%v: %d %s; check that the host is up", ErrUnreachable, e.Status, e.Message)
	}
	return e.detail()
}

func (e *APIError) detail() string {
	var b strings.Builder
	b.WriteString(e.Message)
	for _, name := range slices.Sorted(maps.Keys(e.Params)) {
		fmt.Fprintf(&b, " %s: %s", name, e.Params[name])
	}
	return b.String()
}

func (e *APIError) unreachable() bool {
	return slices.Contains([]int{
		statusNotForwarded, statusNoAnswer, statusAnswerBroken,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}, e.Status)
}

// Is matches the package's sentinel errors.
func (e *APIError) Is(target error) bool {
	switch target {
	case ErrUnauthorized:
		return e.Status == http.StatusUnauthorized
	case ErrForbidden:
		return e.Status == http.StatusForbidden
	case ErrUnreachable:
		return e.unreachable() || means(e.Message, errNoAddress)
	}
	return means(e.detail(), target)
}

// TaskError is a task that ran and failed.
type TaskError struct {
	Task TaskID
	// Status is Proxmox's one-line reason.
	Status string
	// Log is the end of the task's log.
	Log []string
}

func (e *TaskError) Error() string {
	lines := []string{fmt.Sprintf("%s (task %s)", e.Status, e.Task)}
	for _, line := range e.Log {
		if line != "TASK ERROR: "+e.Status {
			lines = append(lines, "    "+line)
		}
	}
	return strings.Join(lines, "\n")
}

// Is matches the package's sentinel errors.
func (e *TaskError) Is(target error) bool { return means(e.Status, target) }

// describe puts what was being done in front of an error, and passes nil on.
func describe(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}

// except drops an error that matches harmless.
func except(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
