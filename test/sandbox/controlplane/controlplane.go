// Package controlplane runs real etcd, kube-apiserver, kube-controller-manager
// and kube-scheduler on loopback, one of each, tuned to start quickly.
package controlplane

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/test/tools"
)

// Options describe a control plane. Only Dir is required.
type Options struct {
	// Dir receives the keys, the data and a log for each program.
	Dir string
	// Identity is generated when it is zero.
	Identity Identity
	// Names are further DNS names and addresses for the API server's certificate.
	Names []string
	// ServiceCIDRs default to 10.96.0.0/12.
	ServiceCIDRs []string
	// Admission configures admission plugins, such as PodSecurity.
	Admission []AdmissionPlugin
	// Snapshot, from [ControlPlane.Snapshot], is what etcd starts with.
	Snapshot []byte
	// APIOnly leaves out the controller manager and the scheduler.
	APIOnly bool
}

// AdmissionPlugin is one entry of an AdmissionConfiguration.
type AdmissionPlugin struct {
	Name          string         `json:"name"`
	Configuration map[string]any `json:"configuration"`
}

// ControlPlane is a running control plane.
type ControlPlane struct {
	// Config is an administrator's, without a rate limit.
	Config *rest.Config
	// Kubeconfig is the path of a file that holds the same as Config.
	Kubeconfig string
	// Address is where the API server listens.
	Address netip.AddrPort

	dir       string
	processes []*process
}

// Installed reports whether every program that Start needs is there.
func Installed() error {
	for _, name := range []string{"etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		if _, err := tools.Program(name); err != nil {
			return err
		}
	}
	return nil
}

// Start returns once the API server is ready. The programs outlive ctx, and
// end with Close or with this process.
func Start(ctx context.Context, o Options) (*ControlPlane, error) {
	if err := Installed(); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{dir: dir, Address: netip.AddrPortFrom(privateAddress(), 16443)}
	if err := c.start(ctx, o); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// privateAddress picks one of eight million loopback addresses. Fixed ports
// there cannot be taken between choosing and binding, as free ports can.
func privateAddress() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(128 + rand.N(127)), byte(rand.N(256)), byte(1 + rand.N(254))})
}

func (c *ControlPlane) start(ctx context.Context, o Options) error {
	if len(o.ServiceCIDRs) == 0 {
		o.ServiceCIDRs = []string{"10.96.0.0/12"}
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	if err := c.writeCredentials(o); err != nil {
		return fmt.Errorf("writing the control plane's credentials: %w", err)
	}
	if err := c.startEtcd(ctx, o.Snapshot); err != nil {
		return err
	}
	if err := c.startAPIServer(ctx, o); err != nil {
		return err
	}
	if o.APIOnly {
		return nil
	}
	return c.startControllers()
}

// Close ends the programs and waits for them.
func (c *ControlPlane) Close() {
	for _, p := range slices.Backward(c.processes) {
		p.Kill()
	}
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.dir, name) }

func (c *ControlPlane) run(name string, args ...string) (*process, error) {
	p, err := startProcess(c.dir, name, args)
	if err == nil {
		c.processes = append(c.processes, p)
	}
	return p, err
}

// await polls url until it answers 200, and gives up at once if p ends.
func await(ctx context.Context, p *process, client *http.Client, url string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err == nil {
			_ = response.Body.Close()
			if response.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-p.Exited:
			return fmt.Errorf("%s ended while starting:\n%s", p.name, p.logTail())
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s (see %s): %w", p.name, p.Log, context.Cause(ctx))
		case <-time.After(50 * time.Millisecond):
		}
	}
}
