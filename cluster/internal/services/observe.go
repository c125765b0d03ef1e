package services

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/delivery"
	"github.com/kubepve/kubepve/cmdline"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot/fence"
	"github.com/kubepve/kubepve/snapshot/storage"
	"github.com/kubepve/kubepve/topology"
)

// Site is what the caller has read of Proxmox.
type Site struct {
	// TokenID is the operator's token, and Permissions are what it holds.
	TokenID     string
	Permissions proxmox.Permissions
	Major       int
	Hosts       []proxmox.Host
	Storages    []proxmox.Storage
	Guests      []proxmox.Guest
	// PlanOnly is set if another token is to apply the plan.
	PlanOnly bool
}

// lacks names what the operator's token is missing of grants, as far as that stops a plan.
func (s Site) lacks(grants ...rights.Grant) error {
	var problems []error
	for _, grant := range grants {
		check := grant.Check
		if s.PlanOnly {
			check = grant.CheckSight
		}
		problems = append(problems, check(s.TokenID, s.Permissions))
	}
	return errors.Join(problems...)
}

// Observed is how a cluster stands against a file. It holds no secret.
//
// Only Proxmox and the API server can say how a token or an object differs from
// the file, so those differences are observed too.
type Observed struct {
	site     Site
	commands cmdline.Builder
	kubeUp   bool

	driver  driverState
	volumes []topology.Volume
	// ownerTaken is set if a guest has the VMID that owns new volumes.
	ownerTaken bool

	tokens, oldTokens []change.Step
	addons            delivery.Plan
	// objects has the difference of each object group, by name.
	objects map[string]delivery.Diff
	// fence lists the parts that are missing or altered. newerFence says why none is touched.
	fence      []string
	newerFence error

	// missingKeys has the keys that each needed Secret lacks, by namespace/name.
	missingKeys map[string][]string
	// missingExternal lists the objects that are left to GitOps, and are not there.
	missingExternal []string

	// failures are from what could not be read or compared. They fail the plan,
	// beside all else that is wrong with it.
	failures []error
}

// Observe reads the cluster, and changes nothing.
func Observe(ctx context.Context, c Clients, f *File, site Site) (*Observed, error) {
	s, err := c.open(f, site.Major)
	if err != nil {
		return nil, err
	}
	o := &Observed{site: site, commands: c.Commands, kubeUp: c.Kube != nil, objects: map[string]delivery.Diff{}, missingKeys: map[string][]string{}}
	if o.kubeUp {
		if err := errors.Join(s.readDriver(ctx, o), s.readVolumes(ctx, o)); err != nil {
			return nil, err
		}
		if checkOwner(f, o) != nil {
			return o, nil //nolint:nilerr // Plan refuses, and nothing else of another's driver matters
		}
	}
	reads := []func(context.Context, *Observed) error{s.readOwnerVMID, s.readTokens, s.readAddons, s.readOldTokens, s.readObjects}
	if o.kubeUp {
		reads = append(reads, s.readFence, s.readSecrets, s.readExternal)
	}
	for _, read := range reads {
		o.failures = append(o.failures, read(ctx, o))
	}
	return o, ctx.Err()
}

func (s *session) readVolumes(ctx context.Context, o *Observed) error {
	list, err := s.kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("listing PersistentVolumes: %w", err)
	}
	o.volumes = topology.Volumes(list.Items)
	return nil
}

// readOwnerVMID asks Proxmox, since its lists lag and leave out what the token may not see.
func (s *session) readOwnerVMID(ctx context.Context, o *Observed) error {
	if !s.file.driver.On() {
		return nil
	}
	free, err := s.Proxmox.VMIDFree(ctx, ownerVMID(s.file, o))
	o.ownerTaken = err == nil && !free
	return err
}

func (s *session) readTokens(ctx context.Context, o *Observed) error {
	var failures []error
	for _, credential := range s.file.Addons.Credentials() {
		// Proxmox would leave its user out, and the token would seem to be missing.
		if err := o.site.lacks(rights.SeeTokens()); err != nil && o.site.PlanOnly && credential.Token.IsZero() {
			return err
		}
		steps, err := s.tokens.Plan(ctx, credential)
		if lacking := o.site.lacks(rights.Tokens()...); lacking != nil && errors.Is(err, proxmox.ErrForbidden) {
			err = lacking
		}
		o.tokens, failures = append(o.tokens, steps...), append(failures, err)
	}
	return errors.Join(failures...)
}

func (s *session) readAddons(ctx context.Context, o *Observed) (err error) {
	o.addons, err = s.delivery.Plan(ctx, ownAddons(s.file, o))
	return err
}

func (s *session) readOldTokens(ctx context.Context, o *Observed) (err error) {
	o.oldTokens, err = s.tokens.PlanRemove(ctx, keptTokens(s.file, o)...)
	if errors.Is(err, proxmox.ErrForbidden) {
		return nil // a token that cannot list users has made none
	}
	return err
}

func (s *session) readObjects(ctx context.Context, o *Observed) error {
	var failures []error
	for _, group := range s.file.objectGroups() {
		diff, err := s.delivery.PlanObjects(ctx, group.objects, group.respect)
		o.objects[group.name], failures = diff, append(failures, err)
	}
	return errors.Join(failures...)
}

func (s *session) readFence(ctx context.Context, o *Observed) (err error) {
	if !s.file.fence {
		return nil
	}
	if o.fence, err = fence.Missing(ctx, s.Kube); errors.Is(err, storage.ErrNewerFormat) {
		o.newerFence, err = err, nil
	}
	return err
}

func (s *session) readSecrets(ctx context.Context, o *Observed) error {
	for _, needed := range s.file.neededSecrets() {
		secret, err := s.kube.CoreV1().Secrets(needed.namespace).Get(ctx, needed.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			secret = &corev1.Secret{}
		} else if err != nil {
			return fmt.Errorf("reading Secret %s/%s: %w", needed.namespace, needed.name, err)
		}
		// Two uses may share one Secret.
		name := needed.namespace + "/" + needed.name
		o.missingKeys[name] = append(o.missingKeys[name], slices.DeleteFunc(needed.keys, func(key string) bool { return len(secret.Data[key]) > 0 })...)
	}
	return nil
}

func (s *session) readExternal(ctx context.Context, o *Observed) error {
	for _, object := range s.file.Addons.ExternalSnapshots.Objects() {
		kind, namespace, name := object.GetKind(), object.GetNamespace(), object.GetName()
		var err error
		switch kind {
		case "CronJob":
			_, err = s.kube.BatchV1().CronJobs(namespace).Get(ctx, name, metav1.GetOptions{})
		case "ServiceAccount":
			_, err = s.kube.CoreV1().ServiceAccounts(namespace).Get(ctx, name, metav1.GetOptions{})
		}
		if apierrors.IsNotFound(err) {
			o.missingExternal = append(o.missingExternal, fmt.Sprintf("%s %s/%s", kind, namespace, name))
		} else if err != nil {
			return fmt.Errorf("reading %s %s/%s: %w", kind, namespace, name, err)
		}
	}
	return nil
}
