package talos

import (
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	k8sapi "github.com/siderolabs/talos/pkg/machinery/api/resource/definitions/k8s"
	"google.golang.org/protobuf/proto"
)

// ownManifest matches the names of Talos's own manifests, but for the one with the bootstrap token.
var ownManifest = regexp.MustCompile(`^(01|10|11|13)-|^05-flannel$`)

// Manifests returns what a control plane would create in a new cluster for its version
// and config: CoreDNS, kube-proxy, Flannel and their roles. Talos never updates these objects.
func (c *Client) Manifests(ctx context.Context, node Node) (manifests []Manifest, _ error) {
	err := c.call(ctx, node, "read its manifests", func(ctx context.Context, conn *conn) error {
		stream, err := conn.resources.List(ctx, &cosi.ListRequest{Namespace: "controlplane", Type: "Manifests.kubernetes.talos.dev"})
		if err != nil {
			return err
		}
		return receive(stream, func(reply *cosi.ListResponse) error {
			manifest, spec := Manifest{Name: reply.GetResource().GetMetadata().GetId()}, &k8sapi.ManifestSpec{}
			if err := proto.Unmarshal(reply.GetResource().GetSpec().GetProtoSpec(), spec); err != nil || !ownManifest.MatchString(manifest.Name) {
				return err
			}
			for _, item := range spec.GetItems() {
				object, err := json.Marshal(item.GetObject().AsMap())
				if err != nil {
					return err
				}
				manifest.Contents += "---\n" + string(object) + "\n"
			}
			manifests = append(manifests, manifest)
			return nil
		})
	})
	return manifests, err
}

// KernelArgs returns those that a node has booted with.
func (c *Client) KernelArgs(ctx context.Context, node Node) (args []string, _ error) {
	err := c.call(ctx, node, "read its kernel arguments", func(ctx context.Context, conn *conn) error {
		line, err := conn.readFile(ctx, "/proc/cmdline")
		args = strings.Fields(line)
		return err
	})
	return args, err
}

// LastFailure returns why an install, or another sequence of this boot, has failed,
// or "". The node reboots ten seconds after one, and then no longer knows.
func (c *Client) LastFailure(ctx context.Context, node Node) (reason string) {
	// The stream of events has no end.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = c.call(ctx, node, "read its events", func(ctx context.Context, conn *conn) error {
		stream, err := conn.machine.Events(ctx, &machineapi.EventsRequest{TailEvents: -1})
		if err != nil {
			return err
		}
		return receive(stream, func(event *machineapi.Event) error {
			var sequence machineapi.SequenceEvent
			if strings.HasSuffix(event.GetData().GetTypeUrl(), "machine.SequenceEvent") &&
				proto.Unmarshal(event.GetData().GetValue(), &sequence) == nil && sequence.GetError() != nil && sequence.GetError().GetCode() == common.Code_FATAL {
				reason = sequence.GetError().GetMessage()
			}
			return nil
		})
	})
	return reason
}
