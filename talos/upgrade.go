package talos

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc/status"
)

// lifecycleMinor is the first Talos 1.x with the lifecycle and image services.
const lifecycleMinor = 13

// Upgrade moves a node to another image, keeping its config and data. It returns
// once the node is on its way down: wait for a new [Status.BootID], and then
// check [Status.Image], since a node whose upgrade fails boots the old one.
//
// A control plane is refused with [ErrEtcdUnsafe] if etcd has two members or an
// unhealthy one. Nothing stops two upgrades at once, so run them in turn. Drain
// the node first: Talos 1.13 and later do not, and earlier versions give up on
// PodDisruptionBudgets after five minutes.
func (c *Client) Upgrade(ctx context.Context, node Node, installer string) error {
	return c.longCall(ctx, node, "upgrade to "+installer, func(ctx context.Context, conn *conn) error {
		config, err := conn.config(ctx)
		if err != nil {
			return err
		}
		guard := func() error {
			if config.ControlPlane() {
				return conn.checkEtcdCanSpare(ctx)
			}
			return nil
		}
		if err := guard(); err != nil {
			return err
		}
		minor, err := conn.minor(ctx)
		if err != nil {
			return err
		}
		if minor < lifecycleMinor {
			return conn.upgradeInOneCall(ctx, installer)
		}
		if err := conn.installUpgrade(ctx, installer); err != nil {
			return err
		}
		// Installing takes long enough for another member to have failed.
		if err := guard(); err != nil {
			return fmt.Errorf("the image is installed for the next boot, but %w", err)
		}
		_, err = conn.machine.Reboot(ctx, &machineapi.RebootRequest{})
		return err
	})
}

func (c *conn) minor(ctx context.Context) (uint64, error) {
	running, err := c.version(ctx)
	if err != nil {
		return 0, err
	}
	version, err := parseVersion("Talos", running)
	return version.Minor, err
}

func (c *conn) upgradeInOneCall(ctx context.Context, installer string) error {
	//nolint:staticcheck // Talos 1.11 and 1.12 have no other way.
	_, err := c.machine.Upgrade(ctx, &machineapi.UpgradeRequest{Image: installer})
	if reason, ok := strings.CutPrefix(status.Convert(err).Message(), "error validating etcd for upgrade: "); ok {
		return fmt.Errorf("%w: %s", ErrEtcdUnsafe, reason)
	}
	return err
}

// installUpgrade writes an image to the node's other boot slot while it runs.
func (c *conn) installUpgrade(ctx context.Context, installer string) error {
	store := imageStore(common.ContainerdNamespace_NS_SYSTEM)
	name, err := c.pull(ctx, store, installer)
	if err != nil {
		return err
	}
	stream, err := machineapi.NewLifecycleServiceClient(c.grpc).Upgrade(ctx, &machineapi.LifecycleServiceUpgradeRequest{
		Containerd: store,
		Source:     &machineapi.InstallArtifactsSource{ImageName: name},
	})
	if err != nil {
		return err
	}
	// A failed installer is reported in the stream, which then ends well.
	outcome := errors.New("the installer ended without an exit code")
	var lastLine string
	if err := receive(stream, func(reply *machineapi.LifecycleServiceUpgradeResponse) error {
		switch progress := reply.GetProgress().GetResponse().(type) {
		case *machineapi.LifecycleServiceInstallProgress_Message:
			lastLine = strings.TrimSpace(progress.Message)
		case *machineapi.LifecycleServiceInstallProgress_ExitCode:
			if outcome = nil; progress.ExitCode != 0 {
				outcome = fmt.Errorf("the installer failed with exit code %d: %s", progress.ExitCode, lastLine)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return outcome
}

// Pull has a node download Kubernetes images, such as [Config.Images], so that
// a version that does not exist is found before anything is stopped for it.
func (c *Client) Pull(ctx context.Context, node Node, images ...string) error {
	return c.longCall(ctx, node, "pull images", func(ctx context.Context, conn *conn) error {
		minor, err := conn.minor(ctx)
		if err != nil {
			return err
		}
		for _, image := range images {
			// Talos runs the kubelet itself, and the rest as pods.
			namespace := common.ContainerdNamespace_NS_CRI
			if strings.HasPrefix(path.Base(image), "kubelet") {
				namespace = common.ContainerdNamespace_NS_SYSTEM
			}
			if minor >= lifecycleMinor {
				_, err = conn.pull(ctx, imageStore(namespace), image)
			} else {
				//nolint:staticcheck // Talos 1.11 and 1.12 have no other way.
				_, err = conn.machine.ImagePull(ctx, &machineapi.ImagePullRequest{Namespace: namespace, Reference: image})
			}
			if err != nil {
				return fmt.Errorf("%s: %w", image, explain(ctx, err))
			}
		}
		return nil
	})
}

// pull returns the name under which the node keeps the image.
func (c *conn) pull(ctx context.Context, store *common.ContainerdInstance, image string) (string, error) {
	stream, err := machineapi.NewImageServiceClient(c.grpc).Pull(ctx, &machineapi.ImageServicePullRequest{Containerd: store, ImageRef: image})
	if err != nil {
		return "", err
	}
	err = receive(stream, func(reply *machineapi.ImageServicePullResponse) error {
		if reply.GetName() != "" {
			image = reply.GetName()
		}
		return nil
	})
	return image, err
}

func imageStore(namespace common.ContainerdNamespace) *common.ContainerdInstance {
	return &common.ContainerdInstance{Driver: common.ContainerDriver_CRI, Namespace: namespace}
}
