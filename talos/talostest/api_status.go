package talostest

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/extensions"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/hardware"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// The services have no state. A handler gets its machine from requestOf.
type (
	machineService struct {
		machineapi.UnimplementedMachineServiceServer
	}
	imageService struct {
		machineapi.UnimplementedImageServiceServer
	}
	lifecycleService struct {
		machineapi.UnimplementedLifecycleServiceServer
	}
	resourceService struct{ cosi.UnimplementedStateServer }
)

func (machineService) Version(ctx context.Context, _ *emptypb.Empty) (*machineapi.VersionResponse, error) {
	b := requestOf(ctx)
	return &machineapi.VersionResponse{Messages: []*machineapi.Version{{
		Version:  &machineapi.VersionInfo{Tag: b.image.Version, Sha: "simulated", Os: "linux", Arch: "amd64"},
		Platform: &machineapi.PlatformInfo{Name: b.image.Platform, Mode: b.mode(true).String()},
		Features: &machineapi.FeaturesInfo{Rbac: true},
	}}}, nil
}

func (machineService) Hostname(ctx context.Context, _ *emptypb.Empty) (*machineapi.HostnameResponse, error) {
	b := requestOf(ctx)
	return &machineapi.HostnameResponse{Messages: []*machineapi.Hostname{{Hostname: read(b.lab, b.hostname)}}}, nil
}

func (machineService) Read(in *machineapi.ReadRequest, out grpc.ServerStreamingServer[common.Data]) error {
	b := requestOf(out.Context())
	text, exists := map[string]string{
		"/proc/sys/kernel/random/boot_id": b.id,
		"/proc/cmdline":                   strings.Join(append([]string{"talos.platform=" + b.image.Platform}, b.image.KernelArgs...), " "),
	}[in.GetPath()]
	if !exists {
		return status.Errorf(codes.NotFound, "stat %s: no such file or directory", in.GetPath())
	}
	return out.Send(&common.Data{Bytes: []byte(text + "\n")})
}

// Events has only the failure of a sequence to tell. As in Talos, its stream does not end.
func (machineService) Events(in *machineapi.EventsRequest, out grpc.ServerStreamingServer[machineapi.Event]) error {
	b := requestOf(out.Context())
	if failure := read(b.lab, func() string { return b.failure }); failure != "" && in.GetTailEvents() != 0 {
		event, err := anypb.New(&machineapi.SequenceEvent{Sequence: "install", Error: &common.Error{Code: common.Code_FATAL, Message: failure}})
		if err != nil {
			return err
		}
		event.TypeUrl = "talos/runtime/machine.SequenceEvent"
		if err := out.Send(&machineapi.Event{Data: event}); err != nil {
			return err
		}
	}
	<-out.Context().Done()
	return nil
}

// manifests returns what the lab's hook gives for a control plane.
func (b *boot) manifests() (all []resource.Resource, _ error) {
	info := b.machine.Info()
	if b.lab.hooks.Manifests == nil || !info.ControlPlane {
		return nil, nil
	}
	for name, text := range b.lab.hooks.Manifests(info) {
		manifest := k8s.NewManifest(k8s.ControlPlaneNamespaceName, name)
		roots, err := documents.Split([]byte(text))
		for _, root := range roots {
			var item k8s.SingleManifest
			if err = cmp.Or(err, root.Decode(&item.Object)); item.Object != nil {
				manifest.TypedSpec().Items = append(manifest.TypedSpec().Items, item)
			}
		}
		if err != nil {
			return nil, err
		}
		all = append(all, manifest)
	}
	return all, nil
}

// List knows etcd's directory, which is there only while /var is mounted.
func (machineService) List(in *machineapi.ListRequest, out grpc.ServerStreamingServer[machineapi.FileInfo]) error {
	b, root := requestOf(out.Context()), path.Clean(in.GetRoot())
	b.lab.mu.Lock()
	exists, hasData := b.servicesUp && b.controlPlane() && !b.etcdStopped, b.member() != nil
	b.lab.mu.Unlock()
	if root != constants.EtcdDataPath || !exists {
		return fmt.Errorf("lstat %s: no such file or directory", root)
	}
	if err := out.Send(&machineapi.FileInfo{Name: root, RelativeName: ".", IsDir: true}); err != nil || !hasData {
		return err
	}
	return out.Send(&machineapi.FileInfo{Name: root + "/member", RelativeName: "member", IsDir: true})
}

func (machineService) ServiceList(ctx context.Context, _ *emptypb.Empty) (*machineapi.ServiceListResponse, error) {
	b := requestOf(ctx)
	return &machineapi.ServiceListResponse{Messages: []*machineapi.ServiceList{{Services: read(b.lab, b.services)}}}, nil
}

func (b *boot) services() []*machineapi.ServiceInfo {
	var list []*machineapi.ServiceInfo
	add := func(name, state, problem string) {
		if state == "Running" && problem == "" && b.machine.unhealthy[name] {
			problem = "context deadline exceeded"
		}
		info := &machineapi.ServiceInfo{
			Id: name, State: state,
			Health: &machineapi.ServiceHealth{Unknown: true},
			Events: &machineapi.ServiceEvents{Events: []*machineapi.ServiceEvent{{State: state, Msg: problem}}},
		}
		if state == "Running" {
			info.Health = &machineapi.ServiceHealth{Healthy: problem == "", LastMessage: problem}
		}
		list = append(list, info)
	}
	for _, name := range []string{"apid", "containerd", "machined", "udevd"} {
		add(name, "Running", "")
	}
	if !b.servicesListed {
		return list
	}
	state := "Running"
	if !b.servicesUp {
		state = "Finished"
	}
	add("cri", state, "")
	add("kubelet", state, "")
	if !b.controlPlane() {
		return list
	}
	add("trustd", state, "")
	switch m := b.member(); {
	case !b.servicesUp || b.etcdStopped:
		add("etcd", "Finished", "Service finished successfully")
	case b.gaveUp():
		add("etcd", "Failed", "Failed to run pre stage: failed to build initial etcd cluster: timeout")
	case m == nil || !m.cluster.started && b.machine.problem == "":
		add("etcd", "Preparing", "Running pre state")
	case !m.cluster.started:
		add("etcd", "Failed", b.machine.problem)
	case m.removed:
		add("etcd", "Waiting", "the member has been permanently removed from the cluster")
	case m.learner:
		add("etcd", "Running", "etcdserver: rpc not supported for learner")
	case !m.cluster.hasQuorum():
		add("etcd", "Running", errNoLeader.Error())
	default:
		add("etcd", "Running", "")
	}
	return list
}

func (resourceService) Get(ctx context.Context, in *cosi.GetRequest) (*cosi.GetResponse, error) {
	found, err := requestOf(ctx).find(in.GetNamespace(), in.GetType())
	if err != nil {
		return nil, err
	}
	for _, r := range found {
		if r.GetMetadata().GetId() == in.GetId() {
			return &cosi.GetResponse{Resource: r}, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "resource %s(%s/%s@undefined) doesn't exist", in.GetType(), in.GetNamespace(), in.GetId())
}

func (resourceService) List(in *cosi.ListRequest, out grpc.ServerStreamingServer[cosi.ListResponse]) error {
	found, err := requestOf(out.Context()).find(in.GetNamespace(), in.GetType())
	for _, r := range found {
		if err := out.Send(&cosi.ListResponse{Resource: r}); err != nil {
			return err
		}
	}
	return err
}

// find encodes resources as Talos does: with machinery's types and COSI's codec.
func (r request) find(namespace, kind string) ([]*cosi.Resource, error) {
	if kind == config.MachineConfigType && !r.admin {
		return nil, errNotAuthorized
	}
	candidates := read(r.lab, r.resources)
	if kind == meta.ResourceDefinitionType {
		candidates = definitions
	}
	if kind == k8s.ManifestType {
		var err error
		if candidates, err = r.manifests(); err != nil {
			return nil, err
		}
	}
	var found []*cosi.Resource
	for _, candidate := range candidates {
		if md := candidate.Metadata(); md.Namespace() != namespace || md.Type() != kind {
			continue
		}
		wrapped, err := protobuf.FromResource(candidate)
		if err != nil {
			return nil, err
		}
		encoded, err := wrapped.Marshal()
		if err != nil {
			return nil, err
		}
		found = append(found, encoded)
	}
	return found, nil
}

// definitions are how "talosctl get" finds a resource by its short name.
var definitions = func() []resource.Resource {
	var all []resource.Resource
	for _, kind := range []meta.ResourceDefinitionProvider{
		&config.MachineConfig{}, hardware.SystemInformationExtension{}, runtime.MachineStatusExtension{}, runtime.ExtensionStatusExtension{},
	} {
		if definition, err := meta.NewResourceDefinition(kind.ResourceDefinition()); err == nil {
			all = append(all, definition)
		}
	}
	return all
}()

func (b *boot) resources() []resource.Resource {
	system := hardware.NewSystemInformation(hardware.SystemInformationID)
	*system.TypedSpec() = hardware.SystemInformationSpec{Manufacturer: "QEMU", UUID: b.hardware.UUID, SerialNumber: b.hardware.Serial}
	machine := runtime.NewMachineStatus()
	machine.TypedSpec().Stage = b.stage
	all := []resource.Resource{system, machine}
	if b.config != nil {
		all = append(all, config.NewMachineConfigWithID(b.config, config.ActiveID))
	}
	extension := func(name, version, extraInfo string) {
		r := runtime.NewExtensionStatus(runtime.NamespaceName, strconv.Itoa(len(all)))
		r.TypedSpec().Metadata = extensions.Metadata{Name: name, Version: version, ExtraInfo: extraInfo}
		all = append(all, r)
	}
	for _, name := range b.image.Extensions {
		extension(path.Base(name), "1.0.0", "")
	}
	if b.image.Schematic != "" {
		extension("schematic", b.image.Schematic, b.lab.factory.text(b.image.Schematic))
	}
	return all
}
