package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/object"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/backup/internal/image"
)

// The files of a backup.
const (
	imageFile  = "disk.img"
	claimFile  = "claim.yaml"
	volumeFile = "volume.yaml"
)

// plain leaves out what the API server and its controllers have added, so that the
// manifest applies to another cluster.
func plain(meta metav1.ObjectMeta) metav1.ObjectMeta {
	annotations := maps.Clone(meta.Annotations)
	maps.DeleteFunc(annotations, func(name, _ string) bool {
		return name == corev1.LastAppliedConfigAnnotation || strings.HasPrefix(name, "pv.kubernetes.io/b") || strings.HasPrefix(name, "volume.kubernetes.io/")
	})
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, Labels: meta.Labels, Annotations: annotations}
}

func writeManifests(ctx context.Context, to image.Objects, s *stored, source snapshot.Source) ([]file, error) {
	claim := corev1.PersistentVolumeClaim{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, ObjectMeta: plain(source.Claim.ObjectMeta), Spec: source.Claim.Spec}
	// A filesystem that has yet to grow into its volume shows only here.
	claim.Status.Capacity = source.Claim.Status.Capacity
	volume := corev1.PersistentVolume{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}, ObjectMeta: plain(source.Volume.ObjectMeta), Spec: source.Volume.Spec}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}

	claimText, errClaim := yaml.Marshal(claim)
	volumeText, errVolume := yaml.Marshal(volume)
	if err := cmp.Or(errClaim, errVolume); err != nil {
		return nil, err
	}
	s.Labels = claim.Labels
	s.ClaimFile, errClaim = to.Write(ctx, image.Metadata, claimText)
	s.VolumeFile, errVolume = to.Write(ctx, image.Metadata, volumeText)
	return []file{{claimFile, s.ClaimFile, int64(len(claimText))}, {volumeFile, s.VolumeFile, int64(len(volumeText))}}, cmp.Or(errClaim, errVolume)
}

// Manifests implements [snapshot.Archive].
func (r *Repository) Manifests(ctx context.Context, of snapshot.Backup) (claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume, err error) {
	read := func(ctx context.Context, s stored) (err error) {
		claim, volume, err = s.readManifests(ctx, r.kopia)
		return err
	}
	// A plan takes no lock, unless a prune may have got in its way.
	if err = r.readBackup(ctx, looking, of, read); err != nil && !errors.Is(err, snapshot.ErrArchive) {
		err = r.readBackup(ctx, reading, of, read)
	}
	return claim, volume, err
}

func (s stored) readManifests(ctx context.Context, rep repo.Repository) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	claim, errClaim := readYAML[corev1.PersistentVolumeClaim](ctx, rep, s.ClaimFile)
	volume, errVolume := readYAML[corev1.PersistentVolume](ctx, rep, s.VolumeFile)
	if err := cmp.Or(errClaim, errVolume); err != nil {
		return nil, nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%w in its manifests: %w", ErrDamaged, err))
	}
	return claim, volume, nil
}

func readYAML[T any](ctx context.Context, rep repo.Repository, id object.ID) (*T, error) {
	file, err := rep.OpenObject(ctx, id)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	value := new(T)
	return value, cmp.Or(err, yaml.Unmarshal(text, value))
}
