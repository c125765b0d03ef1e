package services

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/credentials"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// annotationOwner, on the namespace kube-system, names the file that manages the
// driver, as KIND/NAME. That namespace is there however the driver is delivered.
const annotationOwner = "kubepve.dev/driver-owner"

// owner is a file. Its name is empty if only its kind is known.
type owner struct{ kind, name string }

func (o owner) String() string {
	if o.name == "" {
		return "a " + o.kind + " file"
	}
	return "the " + o.kind + " file named " + o.name
}

func (o owner) annotation() string { return o.kind + "/" + o.name }

// driverState is the CSI driver as a cluster has it.
type driverState struct {
	// claim is the value of annotationOwner, and label that of addons.LabelOwner on the driver.
	claim, label string
	// systemUID is the UID of kube-system, which is the cluster's ID to a ProxmoxCSI file.
	systemUID string
	installed bool
	// running is the config that the controller mounts, and stored the one where
	// the file expects it. Each is nil if there is none to be read.
	running, stored *driverConfig
	// storedErr says why a Secret that is there holds no config.
	storedErr error
}

// driverConfig is a csi.Config without its secrets.
type driverConfig struct {
	ownerVMID int
	regions   []string
	tokenID   string
}

func summarize(config csi.Config) *driverConfig {
	summary := &driverConfig{ownerVMID: config.OwnerVMID, tokenID: config.Clusters[0].TokenID}
	for _, connection := range config.Clusters {
		summary.regions = append(summary.regions, connection.Region)
	}
	return summary
}

func (s *session) readDriver(ctx context.Context, o *Observed) error {
	d := &o.driver
	system, err := s.kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reading namespace kube-system: %w", err)
	}
	d.claim, d.systemUID = system.Annotations[annotationOwner], string(system.UID)

	// Any other error leaves the config unknown, as when its Secret was deleted to get a new token.
	found, err := csi.Find(ctx, s.kube)
	if d.installed = !errors.Is(err, csi.ErrNotInstalled); err == nil {
		d.running = summarize(found.Config)
	}
	if config, err := csi.ReadConfig(ctx, s.kube, s.file.driver.Namespace.Name, s.file.configSecret); err == nil {
		d.stored = summarize(config)
	} else if !apierrors.IsNotFound(err) {
		d.storedErr = err
	}
	if d.claim == "" {
		d.label, err = s.readLabel(ctx)
		return err
	}
	return nil
}

// readLabel looks in every namespace, since another file may have chosen another.
func (s *session) readLabel(ctx context.Context) (string, error) {
	releases, err := s.kube.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		LabelSelector: "owner=helm,status notin (superseded,uninstalled),name=" + addons.CSI + "," + addons.LabelOwner,
	})
	if err != nil {
		return "", fmt.Errorf("looking for the driver's Helm release: %w", err)
	}
	if len(releases.Items) > 0 {
		return releases.Items[0].Labels[addons.LabelOwner], nil
	}
	inline, err := s.kube.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: addons.LabelAddon + "=" + addons.CSI})
	if err != nil {
		return "", fmt.Errorf("looking for the driver's controller: %w", err)
	}
	if len(inline.Items) > 0 {
		return inline.Items[0].Labels[addons.LabelOwner], nil
	}
	return "", nil
}

// otherOwner returns the file that manages the driver, unless that is f or there
// is none. A driver with no claim on it shows the kind of its file in a label,
// and the name in a token that was made for it.
func (d driverState) otherOwner(f *File) (_ owner, found bool) {
	if d.claim != "" {
		kind, name, _ := strings.Cut(d.claim, "/")
		return owner{kind, name}, d.claim != f.owner.annotation()
	}
	o := owner{kind: d.label}
	if d.running != nil {
		name, forProxmoxCSI := credentials.MadeFor(d.running.tokenID, d.systemUID)
		kind := spec.KindCluster
		if forProxmoxCSI {
			kind = spec.KindProxmoxCSI
		}
		if name != "" && cmp.Or(d.label, kind) == kind {
			o = owner{kind, name}
		}
	}
	return o, o.kind != "" && (o.kind != f.owner.kind || o.name != "" && o.name != credentials.ShortName(f.owner.name))
}

// checkOwner refuses a file that would take the driver from another. A file that
// turns the driver off may stand beside one of the other kind, whose objects have other labels.
func checkOwner(f *File, o *Observed) error {
	other, found := o.driver.otherOwner(f)
	if !found || !f.driver.On() && (other.kind != f.owner.kind || f.owner.kind == spec.KindCluster) {
		return nil
	}
	advice := "is this the right cluster?"
	if f.owner.kind == spec.KindCluster {
		advice = "to leave it there, set spec.addons.csi.enabled to false."
	}
	return &spec.Error{Problems: []spec.Problem{f.locate(f.driverField, "this cluster's CSI driver is managed by %s: %s To hand the driver over to this file, run: %s",
		other, advice, o.commands.Kubectl("annotate", "namespace", metav1.NamespaceSystem, "--overwrite", annotationOwner+"="+f.owner.annotation()))}}
}

// ownAddons returns the file's add-ons, without the removal of a driver that is another file's.
func ownAddons(f *File, o *Observed) addons.Set {
	set := f.Addons
	if _, found := o.driver.otherOwner(f); found {
		set.Off = slices.DeleteFunc(slices.Clone(set.Off), func(a addons.Addon) bool { return a.Name == addons.CSI })
	}
	return set
}

// keptTokens returns the credentials whose tokens are not to be revoked. A
// Secret that the file has stopped writing may still hold the driver's.
func keptTokens(f *File, o *Observed) []addons.Credential {
	keep, d := f.Addons.Credentials(), o.driver
	removed := slices.ContainsFunc(o.addons.Steps, func(s change.Step) bool { return s.Name == addons.CSI && s.Action == change.Delete })
	replaced := false
	if other, found := d.otherOwner(f); found && d.running != nil {
		name, forProxmoxCSI := credentials.MadeFor(d.running.tokenID, d.systemUID)
		replaced = forProxmoxCSI && name == credentials.ShortName(other.name)
	}
	if !f.writesConfig() && !removed && !replaced && (f.driver.On() || d.installed) {
		keep = append(keep, addons.Credential{Name: addons.DriverCredential})
	}
	return keep
}

// claim records that the driver is the file's, or that it is not once it is off.
func (s *session) claim(ctx context.Context) error {
	namespaces, ours := s.kube.CoreV1().Namespaces(), s.file.owner.annotation()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		system, err := namespaces.Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		if err != nil {
			return err
		}
		switch claim, on := system.Annotations[annotationOwner], s.file.driver.On(); {
		case on && claim == "":
			metav1.SetMetaDataAnnotation(&system.ObjectMeta, annotationOwner, ours)
		case on && claim != ours:
			return fmt.Errorf("it has become %s: %w", claim, change.ErrStalePlan)
		case !on && claim == ours:
			delete(system.Annotations, annotationOwner)
		default:
			return nil
		}
		_, err = namespaces.Update(ctx, system, metav1.UpdateOptions{FieldManager: "kubepve-owner"})
		return err
	})
	if err != nil {
		return fmt.Errorf("recording the driver's owner: %w", err)
	}
	return nil
}
