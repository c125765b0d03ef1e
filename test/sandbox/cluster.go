package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubepve/kubepve/test/sandbox/controlplane"
	"github.com/kubepve/kubepve/test/sandbox/standin"
)

// Cluster is a Kubernetes cluster in a sandbox.
type Cluster struct {
	Sandbox *Sandbox
	Name    string
	// Config, Client and the file Kubeconfig are an administrator's. They reach
	// the API server directly, whether or not a control plane's VM is up.
	Config     *rest.Config
	Client     kubernetes.Interface
	Kubeconfig string

	plane    *controlplane.ControlPlane
	gate     *controlplane.Gate
	standIns *standin.StandIns
	log      *slog.Logger
	members  members
	machines atomic.Pointer[map[int]standin.Machine] // by VMID
	close    func()
}

// members says which guests make up a cluster.
type members interface {
	survey(guests map[int]guest) survey
}

type survey struct {
	machines map[int]standin.Machine
	// endpoints are where the API server answers.
	endpoints []netip.AddrPort
	// gone means that no disk holds the cluster's etcd any more.
	gone bool
}

// startCluster starts a control plane and its stand-ins, and creates the
// manifests. Nothing outside can reach the cluster until it is added.
func (s *Sandbox) startCluster(ctx context.Context, name string, o controlplane.Options, m members, manifests string) (*Cluster, error) {
	var err error
	if o.Dir, err = os.MkdirTemp(s.options.Dir, "kubernetes-"+name+"-"); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(o.Dir, "stand-ins.log"))
	if err != nil {
		return nil, err
	}
	plane, err := controlplane.Start(ctx, o)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	c := &Cluster{
		Sandbox: s, Name: name, Config: plane.Config, Kubeconfig: plane.Kubeconfig,
		plane: plane, gate: controlplane.NewGate(plane.Address), log: slog.New(slog.NewTextHandler(log, nil)), members: m,
	}
	c.close = sync.OnceFunc(func() {
		c.gate.Close()
		if c.standIns != nil {
			c.standIns.Close()
		}
		plane.Close()
		_ = os.Remove(plane.Kubeconfig)
		_ = log.Close()
	})
	if err := c.start(ctx, manifests); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, manifests string) (err error) {
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	c.machines.Store(new(map[int]standin.Machine))
	c.standIns, err = standin.Start(ctx, standin.Options{
		Config: c.Config, Delays: c.Sandbox.options.Delays, Log: c.log,
		Machines: func() []standin.Machine { return slices.Collect(maps.Values(*c.machines.Load())) },
	})
	if err != nil {
		return err
	}
	if err := c.Apply(ctx, manifests); err != nil {
		return err
	}
	s := c.Sandbox
	defer s.notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errors.New("the sandbox is closed")
	}
	s.clusters = append(s.clusters, c)
	return nil
}

// notify has the clusters look at their guests again. It never blocks.
func (s *Sandbox) notify() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *Sandbox) followGuests(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		}
		for _, c := range s.Clusters() {
			now := c.members.survey(s.guestsNow())
			if now.gone {
				s.remove(c)
				continue
			}
			c.machines.Store(&now.machines)
			c.standIns.Wake()
			if err := c.gate.Set(now.endpoints...); err != nil {
				c.log.Error("serving the Kubernetes API", "error", err)
			}
		}
	}
}

func (s *Sandbox) remove(c *Cluster) {
	c.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clusters = slices.DeleteFunc(s.clusters, func(other *Cluster) bool { return other == c })
}

// Clusters returns the clusters that run, oldest first. One made by Talos runs
// from its bootstrap until no disk holds its etcd; a recovery makes a new one.
func (s *Sandbox) Clusters() []*Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.clusters)
}

// Cluster returns the newest cluster of that name, or nil.
func (s *Sandbox) Cluster(name string) *Cluster {
	for _, c := range slices.Backward(s.Clusters()) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// VMID returns the VM of a node, or 0.
func (c *Cluster) VMID(node string) int {
	for vmid, m := range c.members.survey(c.Sandbox.guestsNow()).machines {
		if m.Name == node {
			return vmid
		}
	}
	return 0
}

// Apply creates the objects of a YAML stream that do not exist yet.
func (c *Cluster) Apply(ctx context.Context, manifests string) error {
	return c.standIns.Create(ctx, manifests)
}

// ServiceAccountConfig returns a config with that account's rights alone.
func (c *Cluster) ServiceAccountConfig(ctx context.Context, namespace, name string) (*rest.Config, error) {
	token, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = token.Status.Token
	return config, nil
}

// Behaviour is a way for a pod to misbehave, or to end.
type Behaviour = standin.Behaviour

// The behaviours.
const (
	Hang     = standin.Hang
	Crash    = standin.Crash
	Complete = standin.Complete
)

// SetPods gives a behaviour to the present and future pods of a namespace
// whose names have the prefix, until undo is called.
func (c *Cluster) SetPods(namespace, prefix string, b Behaviour) (undo func()) {
	return c.standIns.SetPods(namespace, prefix, b)
}

// PauseDriver stops the CSI driver from starting work for the claims of a
// namespace, or of all if it is empty, until resume is called.
func (c *Cluster) PauseDriver(namespace string) (resume func()) {
	return c.standIns.PauseDriver(namespace)
}
