package existing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/rights"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/proxmox"
)

// lacks names what the operator's token is missing of grants, if anything.
func (p *planner) lacks(grants ...rights.Grant) error {
	var problems []error
	for _, grant := range grants {
		problems = append(problems, grant.Check(p.pve.TokenID(), p.permissions))
	}
	return errors.Join(problems...)
}

func (p *planner) hostNames() []string {
	var names []string
	for _, host := range p.hosts {
		names = append(names, host.Name)
	}
	return names
}

func (p *planner) checkStorages(ctx context.Context) error {
	storages, err := p.pve.Storages(ctx)
	if err != nil {
		return err
	}
	storages = slices.DeleteFunc(storages, func(s proxmox.Storage) bool { return s.Disabled || !s.Holds(proxmox.ContentImages) })
	var names []string
	for _, storage := range storages {
		names = append(names, storage.Name)
	}
	for i, class := range p.file.StorageClasses {
		field := fmt.Sprintf("spec.storageClasses[%d]", i)
		if at := slices.Index(names, class.Storage); at >= 0 {
			p.checkClass(field, class, storages[at])
		} else if err := p.lacks(rights.SeeStorage(class.Storage)); err != nil {
			p.refuse(field+".storage", "%v", err)
		} else {
			p.refuse(field+".storage", "Proxmox has no enabled storage %s that holds disk images; it has %s",
				class.Storage, cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	return nil
}

func (p *planner) checkClass(field string, class spec.StorageClass, storage proxmox.Storage) {
	if storage.Type == "cifs" {
		p.refuse(field+".storage", "%s is CIFS, which the driver refuses; choose another storage", storage.Name)
	}
	if class.Format == "qcow2" && storage.Path == "" {
		p.refuse(field+".format", "%s is %s, which keeps no files, so the driver would ignore this", storage.Name, storage.Type)
	}
	zones := class.Zones
	if class.Replicate != nil {
		zones = slices.Concat(zones, class.Replicate.Zones)
		if storage.Type != "zfspool" {
			p.refuse(field+".replicate", "%s is %s, and only ZFS can be replicated", storage.Name, storage.Type)
		}
	}
	for _, zone := range zones {
		if hosts := p.hostNames(); !slices.Contains(hosts, zone) {
			p.refuse(field+".zones", "Proxmox has no host %s; it has %s", zone, strings.Join(hosts, ", "))
		} else if !storage.OnHost(zone) {
			p.refuse(field+".zones", "host %s does not have the storage %s", zone, storage.Name)
		}
	}
}

func (p *planner) checkOwner(ctx context.Context) error {
	free, err := p.pve.VMIDFree(ctx, p.file.OwnerVMID)
	if err == nil && !free {
		p.warn("%v", p.file.Problem("spec.ownerVMID",
			"VM %d exists, and Proxmox takes it for the owner of every volume: destroying it can erase them all", p.file.OwnerVMID))
	}
	return err
}

// checkSecrets looks for the Secrets that are somebody else's to write.
func (p *planner) checkSecrets(ctx context.Context) error {
	var problems []error
	if len(p.addons.Credentials()) == 0 && p.file.Delivery != spec.DeliveryExternal {
		problems = append(problems, p.checkConfig(ctx))
	}
	if e := p.file.Encryption; e != nil && e.ExternalSecret == nil && !strings.Contains(e.Secret.Namespace+e.Secret.Name, "${") {
		problems = append(problems, p.expectSecret(ctx, e.Secret.Namespace, e.Secret.Name, "encrypted volumes cannot be mounted", csi.PassphraseKey))
	}
	if s := p.file.Snapshots; s != nil {
		problems = append(problems, p.expectSecret(ctx, p.file.Namespace.Name, s.SSHSecret, "scheduled snapshots fail", "ssh-privatekey", "known_hosts"))
	}
	return errors.Join(problems...)
}

func (p *planner) checkConfig(ctx context.Context) error {
	namespace, name := p.file.Namespace.Name, cmp.Or(p.file.DriverToken.ExistingSecret, csi.ChartName)
	config, err := csi.ReadConfig(ctx, p.kube, namespace, name)
	if apierrors.IsNotFound(err) {
		p.refuse("spec.driverToken", "the driver would not start, because there is no Secret %s/%s with its config: "+
			"make that first, or have it made with {create: true} or {value: {env: NAME}}", namespace, name)
		return nil
	}
	if _, ok := config.Region(p.file.Proxmox.Region); err == nil && !ok {
		p.refuse("spec.proxmox.region", "the driver's config in Secret %s/%s has no region %s; its first is %s",
			namespace, name, p.file.Proxmox.Region, config.Clusters[0].Region)
	}
	return err
}

func (p *planner) expectSecret(ctx context.Context, namespace, name, consequence string, keys ...string) error {
	secret, err := p.kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading Secret %s/%s: %w", namespace, name, err)
	}
	if missing := slices.DeleteFunc(keys, func(key string) bool { return err == nil && len(secret.Data[key]) > 0 }); len(missing) > 0 {
		p.warn("%s until Secret %s/%s holds %s", consequence, namespace, name, strings.Join(missing, " and "))
	}
	return nil
}

// checkExternal warns of a schedule or an account that its owner has yet to
// make, lest somebody count on snapshots that are never taken.
func (p *planner) checkExternal(ctx context.Context) error {
	var missing []string
	for _, object := range p.addons.ExternalSnapshots.Objects() {
		kind, namespace, name := object.GetKind(), object.GetNamespace(), object.GetName()
		var err error
		switch kind {
		case "CronJob":
			_, err = p.kube.BatchV1().CronJobs(namespace).Get(ctx, name, metav1.GetOptions{})
		case "ServiceAccount":
			_, err = p.kube.CoreV1().ServiceAccounts(namespace).Get(ctx, name, metav1.GetOptions{})
		}
		if apierrors.IsNotFound(err) {
			missing = append(missing, fmt.Sprintf("%s %s/%s", kind, namespace, name))
		} else if err != nil {
			return fmt.Errorf("reading %s %s/%s: %w", kind, namespace, name, err)
		}
	}
	if len(missing) > 0 {
		p.warn("%v", p.file.Problem("spec.delivery", "the cluster lacks %s, which external leaves to kustomize-fn; apply the function's output", words.List(missing, "and")))
	}
	return nil
}
