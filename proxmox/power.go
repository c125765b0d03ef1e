package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

type vmStatus struct {
	Status State
	HA     struct{ Managed number }
}

func (c *Client) vmStatus(ctx context.Context, ref VMRef) (vmStatus, error) {
	reply, err := get[vmStatus](ctx, c, ref.route("status", "current"), nil)
	return reply, c.vmError(ctx, err, "read the state of", ref)
}

// VMState asks the VM's host whether it runs.
func (c *Client) VMState(ctx context.Context, ref VMRef) (State, error) {
	reply, err := c.vmStatus(ctx, ref)
	return cmp.Or(reply.Status, Unknown), err
}

// HAManaged reports whether a VM is under high availability. Such a VM is started
// again if it powers itself off, and stays off only after [Client.ShutdownVM] or [Client.StopVM].
func (c *Client) HAManaged(ctx context.Context, ref VMRef) (bool, error) {
	reply, err := c.vmStatus(ctx, ref)
	return reply.HA.Managed != 0, err
}

// StartVM starts a VM, unless it runs already.
func (c *Client) StartVM(ctx context.Context, ref VMRef) error {
	r := request{method: http.MethodPost, path: ref.route("status", "start"), repeatable: true}
	return c.vmError(ctx, except(c.power(ctx, ref, r, Running), errAlreadyRunning), "start", ref)
}

// ShutdownVM asks the guest to shut down, and stops it if it still runs after
// grace. It succeeds on a VM that is stopped already.
func (c *Client) ShutdownVM(ctx context.Context, ref VMRef, grace time.Duration) error {
	seconds := max(1, int((grace+time.Second-1)/time.Second))
	r := request{
		method: http.MethodPost, path: ref.route("status", "shutdown"),
		params: params{"timeout": strconv.Itoa(seconds), "forceStop": "1"},
	}
	return c.vmError(ctx, c.power(ctx, ref, r, Stopped), "shut down", ref)
}

// StopVM cuts a VM's power, even in the middle of a shutdown. It succeeds on a VM
// that is stopped already.
func (c *Client) StopVM(ctx context.Context, ref VMRef) error {
	r := request{method: http.MethodPost, path: ref.route("status", "stop"), params: params{"overrule-shutdown": "1"}, repeatable: true}
	err := c.power(ctx, ref, r, Stopped)
	if refusal, ok := errors.AsType[*APIError](err); ok && refusal.Params["overrule-shutdown"] != "" {
		// It is refused for a VM under high availability, and by early releases of 8.
		r.params = nil
		err = c.power(ctx, ref, r, Stopped)
	}
	return c.vmError(ctx, err, "stop", ref)
}

func (c *Client) power(ctx context.Context, ref VMRef, r request, want State) error {
	id, err := c.run(ctx, r, ref.Host)
	if err != nil {
		return err
	}
	// For a VM under high availability, the task only files a request.
	if task, _ := id.parse(); !strings.HasPrefix(task.Type, "ha") {
		return nil
	}
	return describe(c.poll(ctx, func() (bool, error) {
		state, err := c.VMState(ctx, ref)
		return state == want, err
	}), "waiting for the HA manager to leave it %s", want)
}

// Interface is a network interface inside a guest.
type Interface struct {
	Name string
	// MAC is in upper case, like [NIC.MAC]. Match by it: names differ by system.
	MAC       string
	Addresses []netip.Prefix
}

// agentQuestions is how many guest agents of one host are asked at once. A host has
// three API workers, and an agent that is silent holds one for three seconds.
const agentQuestions = 2

// AgentInterfaces asks a VM's guest agent for its interfaces, loopback included.
// While the guest boots it fails with [ErrAgentNotReady].
func (c *Client) AgentInterfaces(ctx context.Context, ref VMRef) ([]Interface, error) {
	type row struct {
		Name      string
		MAC       string `json:"hardware-address"`
		Addresses []struct {
			Address string `json:"ip-address"`
			Prefix  number
		} `json:"ip-addresses"`
	}
	turn := c.limiter.slot("agents of "+ref.Host, agentQuestions)
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting to ask the guest agent of %s: %w", ref, ctx.Err())
	}
	reply, err := get[struct{ Result []row }](ctx, c, ref.route("agent", "network-get-interfaces"), nil)
	if err != nil {
		return nil, c.vmError(ctx, err, "ask the guest agent of", ref)
	}
	return convert(reply.Result, func(r row) Interface {
		found := Interface{Name: r.Name, MAC: strings.ToUpper(r.MAC)}
		for _, a := range r.Addresses {
			if addr, err := netip.ParseAddr(a.Address); err == nil {
				found.Addresses = append(found.Addresses, netip.PrefixFrom(addr, int(a.Prefix)))
			}
		}
		return found
	}), nil
}
