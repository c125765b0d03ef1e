package nodeops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kept"
	"github.com/kubepve/kubepve/internal/wait"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/topology"
)

// Save records which claim each disk belongs to. Only once the new record is
// whole does it delete one that an earlier try at destroying this cluster wrote.
func (o Volumes) Save(ctx context.Context, step change.Step) error {
	record, err := o.read(ctx)
	if err != nil {
		return err
	}
	earlier, err := o.ReadRecords(ctx)
	if err != nil {
		return err
	}
	record.Merge(earlier, func(v topology.Volume) bool { return o.Seen.Earlier.Gone[v.Handle] })
	users, err := record.Users(o.File.Name)
	if errors.Is(err, kept.ErrTooLarge) {
		return fmt.Errorf("%w, so nothing was deleted: delete the volumes that you do not need, or, to destroy the cluster without a record, first run: %s",
			err, o.Want.Commands.Plugin("stop"))
	} else if err != nil {
		return err
	}
	return o.do(step.Kind, step.Name, "recorded", func() error {
		for _, user := range users {
			if err := repeat(func() error { return o.PVE.CreateUser(ctx, user) }); err != nil && !errors.Is(err, proxmox.ErrExists) {
				return err
			}
		}
		stored, err := o.ReadRecords(ctx)
		if err != nil {
			return err
		}
		isNew := func(s kept.Stored) bool { return slices.Contains(s.Users, users[0].ID) }
		if i := slices.IndexFunc(stored, isNew); i < 0 || !stored[i].Whole {
			return fmt.Errorf("the record is not among Proxmox's users, although %s was created", users[0].ID)
		}
		for _, old := range stored {
			if old.Cluster == record.Cluster && !isNew(old) {
				err = errors.Join(err, o.erase(ctx, old))
			}
		}
		return err
	})
}

func (o Volumes) read(ctx context.Context) (kept.Record, error) {
	ctx, cancel := o.taskContext(ctx)
	defer cancel()
	uid, err := o.ReadKubeUID(ctx)
	if err != nil {
		return kept.Record{}, err
	}
	pvs, err := o.ReadVolumes(ctx)
	if err != nil {
		return kept.Record{}, err
	}
	claims, err := o.Kube.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return kept.Record{}, fmt.Errorf("listing PersistentVolumeClaims: %w", err)
	}
	return kept.New(uid, o.File.Proxmox.Region, time.Now(), pvs, claims.Items)
}

// Inherit creates the recorded volumes that the cluster lacks, unless their disks are gone.
func (o Volumes) Inherit(ctx context.Context) error {
	for _, v := range o.Seen.Unclaimed() {
		if o.Seen.Earlier.Gone[v.Handle] {
			continue
		}
		err := o.do(change.Volume, v.PV.Name, "inherited", func() error {
			return wait.For(ctx, o.File.Timeouts.Ready.Std(), "the PersistentVolume to be created", func(ctx context.Context) error {
				_, err := o.Kube.CoreV1().PersistentVolumes().Create(ctx, v.PV, metav1.CreateOptions{FieldManager: "kubepve"})
				switch {
				case apierrors.IsAlreadyExists(err):
					return nil
				case apierrors.IsInvalid(err), apierrors.IsForbidden(err):
					return wait.Final(err)
				}
				return err
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Forget deletes the records that steps name.
func (o Volumes) Forget(ctx context.Context, steps []change.Step) error {
	for _, record := range o.Seen.Earlier.Records {
		if slices.ContainsFunc(steps, change.Step{Kind: change.Record, Name: record.Name}.SameObject) {
			if err := o.do(change.Record, record.Name, "deleted", func() error { return o.erase(ctx, record) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o Volumes) erase(ctx context.Context, record kept.Stored) error {
	for _, user := range record.Users {
		if err := repeat(func() error { return o.PVE.DeleteUser(ctx, user) }); err != nil && !errors.Is(err, proxmox.ErrNotFound) {
			return err
		}
	}
	return nil
}

// repeat makes a call again if its answer was lost.
func repeat(call func() error) error {
	if err := call(); !errors.Is(err, proxmox.ErrUncertain) {
		return err
	}
	return call()
}
