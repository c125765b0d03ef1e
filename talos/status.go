package talos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// State is what answers at a node's address.
type State string

// The states of a node.
const (
	// Unreachable says nothing about what the node holds. Besides one that is
	// off, it fits one that is installing or rebooting, and a worker that no
	// control plane has signed a certificate for yet.
	Unreachable State = "unreachable"
	// Maintenance is a node that waits for its first config.
	Maintenance State = "maintenance"
	// Configured is a node of this cluster.
	Configured State = "configured"
	// Foreign is a node whose certificate is from other secrets.
	Foreign State = "foreign"
)

// Status is a node at one moment. The fields after UUID are set only when the
// node is [Configured].
type Status struct {
	State State `json:"state"`
	// Reason says why the node is Unreachable.
	Reason string `json:"reason,omitempty"`
	UUID   string `json:"uuid,omitempty"`

	Hostname string `json:"hostname,omitempty"`
	// BootID is new after every boot.
	BootID string `json:"bootID,omitempty"`
	// Image is what the node runs now.
	Image Image `json:"image,omitzero"`
	// Extensions names the image's system extensions as the node does, such as "qemu-guest-agent".
	Extensions []string `json:"extensions,omitempty"`
	// Config is the config in effect.
	Config Config `json:"-"`
	// Stage is Talos's word for what the node is doing: booting, installing,
	// running, upgrading, rebooting, resetting or shutting down. A control
	// plane is booting until it has joined etcd.
	Stage    string    `json:"stage,omitempty"`
	Services []Service `json:"services,omitempty"`
	// EtcdData means that the control plane is, or was, a member of etcd.
	// EtcdEmpty means that it has no etcd data. Early in a boot, before its disk
	// is mounted, neither is known and both are false.
	EtcdData  bool `json:"etcdData,omitempty"`
	EtcdEmpty bool `json:"etcdEmpty,omitempty"`
}

// Service is one of a node's system services.
type Service struct {
	// Name is like kubelet or etcd. An extension's starts with "ext-".
	Name string `json:"name"`
	// State is like Preparing, Waiting or Running.
	State string `json:"state"`
	// Healthy means running, and passing its health check if it has one.
	Healthy bool `json:"healthy"`
	// Message is the last thing that the service reported.
	Message string `json:"message,omitempty"`
}

// Healthy returns nil if the node has finished booting and its API, its kubelet
// and, on a control plane, etcd are healthy. Otherwise it says what is not.
func (s Status) Healthy() error {
	switch s.State {
	case Configured:
	case Maintenance:
		return ErrMaintenance
	case Foreign:
		return ErrForeign
	default:
		if s.Reason == "" {
			return ErrUnreachable
		}
		return fmt.Errorf("%w: %s", ErrUnreachable, s.Reason)
	}
	var wrong []string
	if s.Stage != "running" {
		wrong = append(wrong, "the node is "+cmp.Or(s.Stage, "booting"))
	}
	required := []string{"apid", "kubelet"}
	if s.Config.ControlPlane() {
		required = append(required, "etcd")
	}
	for _, name := range required {
		if !hasService(s.Services, name) {
			wrong = append(wrong, name+" has not started")
		}
	}
	for _, service := range s.Services {
		// Any service that waits can be what holds up a boot.
		if !service.Healthy && (slices.Contains(required, service.Name) || s.Stage == "booting") {
			wrong = append(wrong, service.String())
		}
	}
	if len(wrong) == 0 {
		return nil
	}
	return errors.New(strings.Join(wrong, "; "))
}

// EtcdGaveUp reports whether a control plane has stopped trying to join etcd, as it
// does after half an hour. It tries again after a reboot.
func (s Status) EtcdGaveUp() bool {
	return s.EtcdEmpty && slices.ContainsFunc(s.Services, func(service Service) bool { return service.Name == "etcd" && service.State == "Failed" })
}

func hasService(services []Service, name string) bool {
	return slices.ContainsFunc(services, func(service Service) bool { return service.Name == name })
}

// Failing reports whether the service is meant to run and does not, or fails
// its health check. One that has finished or was skipped is not failing.
func (s Service) Failing() bool {
	return !s.Healthy && s.State != "Finished" && s.State != "Skipped"
}

// String says how the service stands, as in "etcd is waiting (no quorum)".
func (s Service) String() string {
	state := strings.ToLower(s.State)
	if s.State == "Running" && !s.Healthy {
		state = "unhealthy"
	}
	if s.Message == "" {
		return s.Name + " is " + state
	}
	return fmt.Sprintf("%s is %s (%s)", s.Name, state, s.Message)
}

// Status looks at a node. That it is [Unreachable] or [Foreign] is an answer
// and not an error.
func (c *Client) Status(ctx context.Context, node Node) (Status, error) {
	var status Status
	err := c.session(ctx, node, "read its status", func(conn *conn) (err error) {
		if conn.maintenance {
			status = Status{State: Maintenance, UUID: conn.uuid}
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		status, err = conn.status(ctx)
		return err
	})
	switch {
	case err == nil:
		return status, nil
	case errors.Is(err, ErrForeign):
		return Status{State: Foreign}, nil
	case errors.Is(err, ErrUnreachable):
		_, reason, _ := strings.Cut(err.Error(), ErrUnreachable.Error()+": ")
		return Status{State: Unreachable, Reason: reason}, nil
	}
	return Status{}, err
}

// Wait looks at a node until done accepts its status, and returns that status.
// It waits through reboots and failed reads, and stops for a [*WrongNodeError] or
// when ctx ends. Its error names what was waited for, such as "the reboot", and
// says what was last seen.
func (c *Client) Wait(ctx context.Context, node Node, what string, done func(Status) bool) (Status, error) {
	var last Status
	isRetryable := func(err error) bool {
		_, wrongNode := errors.AsType[*WrongNodeError](err)
		return !wrongNode && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
	}
	err := retry(ctx, isRetryable, func() error {
		status, err := c.Status(ctx, node)
		if err == nil {
			if last = status; done(status) {
				return nil
			}
			err = cmp.Or(status.Healthy(), fmt.Errorf("the node is healthy, on Talos %s with boot ID %s", status.Image.Version, status.BootID))
		} else {
			err = errors.Unwrap(err)
		}
		return &NodeError{Node: node, Op: "wait for " + what, Err: err}
	})
	return last, err
}
