package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/proxmox"
	"github.com/kubepve/kubepve/snapshot"
)

// setup is what the doctor reads beyond the survey.
type setup struct {
	version reading[proxmox.Version]
	// cloudController is one of its pods, if the cluster has it.
	cloudController   *corev1.Pod
	cloudControllerCA reading[[]byte]
	kubernetesCAs     []bundle
	accounts          []*account
	thinPools         map[string]*reading[[]proxmox.ThinPool]
	schedules         reading[[]schedule]
	backupSchedules   reading[[]backupSchedule]
	// hostPools are read on the hosts. They also stand in for thinPools where the
	// token may not read those.
	hostPools   reading[[]snapshot.Pool]
	passphrases map[csi.SecretRef]*reading[bool]
}

func (s *survey) readSetup(ctx context.Context, opts DoctorOptions) *setup {
	pve := s.client.proxmox
	u := &setup{thinPools: map[string]*reading[[]proxmox.ThinPool]{}, passphrases: map[csi.SecretRef]*reading[bool]{}}
	var group sync.WaitGroup
	read(&group, &u.version, func() (proxmox.Version, error) { return pve.Version(ctx) })

	group.Go(func() { u.kubernetesCAs = s.readKubernetesCAs(ctx) })

	u.accounts = []*account{{role: roleOperator}, {role: roleDriver}}
	if found := s.programs("proxmox-cloud-controller-manager"); len(found) > 0 {
		u.cloudController = found[0].pod
		u.accounts = append(u.accounts, &account{role: roleCloudController})
		read(&group, &u.cloudControllerCA, func() ([]byte, error) { return s.readMountedCA(ctx, u.cloudController) })
	}
	for _, a := range u.accounts {
		group.Go(func() { s.readAccount(ctx, a, u.cloudController) })
	}

	for _, at := range s.thinPlaces() {
		if u.thinPools[at.host] == nil {
			u.thinPools[at.host] = onHost(s, &group, at.host, func() ([]proxmox.ThinPool, error) { return pve.ThinPools(ctx, at.host) })
		}
	}
	u.hostPools.err = errNoHostAccess
	wanted := !slices.Contains(opts.Skip, VolumeGroupMetadata) || !slices.Contains(opts.Skip, PoolMetadata) && !s.rights.Has("/", "Sys.Audit")
	wanted = wanted && len(s.volumeGroups()) > 0
	if wanted && s.client.snapshots != nil {
		read(&group, &u.hostPools, func() ([]snapshot.Pool, error) { return s.client.snapshots.Pools(ctx, everyClaim) })
	}
	group.Go(func() {
		var jobs reading[[]batchv1.CronJob]
		jobs.value, jobs.err = s.readCronJobs(ctx)
		if u.backupSchedules.value, u.backupSchedules.err = backupSchedules(jobs); wanted {
			u.schedules.value, u.schedules.err = snapshotSchedules(jobs, s.now)
		}
	})

	for i := range s.classes {
		if ref, encrypted := csi.Encrypted(&s.classes[i]); encrypted && u.passphrases[ref] == nil {
			u.passphrases[ref] = &reading[bool]{}
			read(&group, u.passphrases[ref], func() (bool, error) { return s.hasPassphrase(ctx, ref) })
		}
	}
	group.Wait()
	return u
}

// program is a container in a pod.
type program struct {
	pod       *corev1.Pod
	container *corev1.Container
}

// programs finds containers by their image, or by the name that their chart gives
// them, since a mirror may rename the image.
func (s *survey) programs(names ...string) []program {
	var found []program
	for i := range s.pods {
		for j := range s.pods[i].Spec.Containers {
			c := &s.pods[i].Spec.Containers[j]
			if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(c.Image, name) || strings.HasSuffix(c.Name, name) }) {
				found = append(found, program{&s.pods[i], c})
			}
		}
	}
	return found
}

func (s *survey) hasPassphrase(ctx context.Context, ref csi.SecretRef) (bool, error) {
	if strings.Contains(ref.String(), "${") {
		return false, fmt.Errorf("the Secret %s differs from claim to claim", ref)
	}
	if ref.Name == "" || ref.Namespace == "" {
		return false, nil
	}
	secret, err := s.client.kube.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	return len(secret.Data[csi.PassphraseKey]) > 0, nil
}

// cloudConfig reads the config that the cloud controller's pod mounts.
func (s *survey) cloudConfig(ctx context.Context, pod *corev1.Pod) (csi.Config, error) {
	err := errors.New("it mounts no Secret")
	for _, mount := range pod.Spec.Volumes {
		if mount.Secret == nil {
			continue
		}
		var config csi.Config
		if config, err = csi.ReadConfig(ctx, s.client.kube, pod.Namespace, mount.Secret.SecretName); err == nil && len(config.Clusters) > 0 {
			return config, nil
		}
	}
	return csi.Config{}, err
}

var everyClaim = snapshot.Selection{All: true, AllNamespaces: true}
