package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

const hostsDir = "hosts"

var errUnbound = errors.New("it has no volume yet, and gets one when a pod mounts it")

// Volume is the disk behind a claim.
type Volume struct {
	PV, Handle    string
	Host, Storage string
	// Name is the disk's on its storage.
	Name string
	Size int64
}

// Volume returns the disk behind a claim.
func (c *Cluster) Volume(ctx context.Context, namespace, claim string) (Volume, error) {
	return findVolume(ctx, c.Client, namespace, claim)
}

func findVolume(ctx context.Context, client kubernetes.Interface, namespace, name string) (Volume, error) {
	claim, err := client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Volume{}, err
	}
	if claim.Spec.VolumeName == "" {
		return Volume{}, fmt.Errorf("claim %s/%s: %w", namespace, name, errUnbound)
	}
	pv, err := client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return Volume{}, err
	}
	handle, err := csi.HandleOf(pv)
	if err != nil {
		return Volume{}, err
	}
	return Volume{
		PV: pv.Name, Handle: handle.String(), Host: handle.Zone, Storage: handle.Storage, Name: handle.Disk,
		Size: pv.Spec.Capacity.Storage().Value(),
	}, nil
}

// Write puts data at the start of a claim's volume, mounted or not.
func (c *Cluster) Write(ctx context.Context, namespace, claim string, data []byte) error {
	disk, err := c.Disk(ctx, namespace, claim)
	if err != nil {
		return err
	}
	return disk.Write(ctx, bytes.NewReader(data))
}

// Read returns the first n bytes of a claim's volume.
func (c *Cluster) Read(ctx context.Context, namespace, claim string, n int) ([]byte, error) {
	disk, err := c.Disk(ctx, namespace, claim)
	if err != nil {
		return nil, err
	}
	return disk.Read(ctx, int64(n))
}

// Disk is a volume whose bytes can be reached.
type Disk struct {
	Volume
	hosts *storagehost.Hosts
}

// OpenDisk finds a claim's volume in the sandbox that another process runs in
// dir. It gives a new claim a while to be bound.
func OpenDisk(ctx context.Context, dir, namespace, claim string) (Disk, error) {
	kubeconfigs, _ := fs.Glob(os.DirFS(dir), "kubernetes-*/kubeconfig")
	missing := errors.New(`no cluster runs in this sandbox: bring one up with "kubectl pve apply"`)
	for _, kubeconfig := range kubeconfigs {
		volume, err := awaitVolume(ctx, filepath.Join(dir, kubeconfig), namespace, claim)
		if apierrors.IsNotFound(err) {
			missing = fmt.Errorf("namespace %s: %w", namespace, err)
			continue
		}
		if err != nil {
			return Disk{}, err
		}
		hosts, err := storagehost.Attach(filepath.Join(dir, hostsDir))
		return Disk{volume, hosts}, err
	}
	return Disk{}, missing
}

// Wipe deletes all that DataStorage holds, in the sandbox that another process runs in dir.
func Wipe(ctx context.Context, dir string) error {
	hosts, err := storagehost.Attach(filepath.Join(dir, hostsDir))
	if err != nil {
		return err
	}
	return errors.Join(hosts.Wipe(ctx), hosts.Close())
}

func awaitVolume(ctx context.Context, kubeconfig, namespace, claim string) (Volume, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return Volume{}, err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return Volume{}, err
	}
	for deadline := time.Now().Add(15 * time.Second); ; time.Sleep(200 * time.Millisecond) {
		volume, err := findVolume(ctx, client, namespace, claim)
		if !errors.Is(err, errUnbound) || time.Now().After(deadline) {
			return volume, err
		}
	}
}

// Disk returns a claim's volume, which needs no Close.
func (c *Cluster) Disk(ctx context.Context, namespace, claim string) (Disk, error) {
	volume, err := c.Volume(ctx, namespace, claim)
	return Disk{volume, c.Sandbox.Storage}, err
}

// Count writes a rising number, as eight digits, to the start of each disk in
// turn, until ctx ends. So no disk is ever ahead of an earlier one. Like a pod,
// it stands still while their VM is paused.
func Count(ctx context.Context, disks ...Disk) error {
	for n := 1; ; n++ {
		for _, disk := range disks {
			err := disk.Write(ctx, bytes.NewReader(fmt.Appendf(nil, "%08d", n)))
			select {
			case <-ctx.Done():
				return nil
			default:
				if err != nil {
					return err
				}
			}
		}
	}
}

// Close lets go of a disk from OpenDisk.
func (d Disk) Close() error { return d.hosts.Close() }

// Write copies data to the start of the disk. What does not fit is an error.
func (d Disk) Write(ctx context.Context, data io.Reader) error {
	if err := d.checkReal(); err != nil {
		return err
	}
	if err := d.hosts.Write(ctx, d.Host, d.Name, io.LimitReader(data, d.Size)); err != nil {
		return err
	}
	if n, _ := io.CopyN(io.Discard, data, 1); n > 0 {
		return fmt.Errorf("volume %s is full after %d bytes", d.PV, d.Size)
	}
	return nil
}

// Read returns the disk's first n bytes.
func (d Disk) Read(ctx context.Context, n int64) ([]byte, error) {
	if err := d.checkReal(); err != nil {
		return nil, err
	}
	if n > d.Size {
		return nil, fmt.Errorf("volume %s has only %d bytes", d.PV, d.Size)
	}
	return d.hosts.Read(ctx, d.Host, d.Name, n)
}

func (d Disk) checkReal() error {
	if d.Storage != DataStorage {
		return fmt.Errorf("volume %s is on storage %s, but only %s holds bytes", d.PV, d.Storage, DataStorage)
	}
	return nil
}
