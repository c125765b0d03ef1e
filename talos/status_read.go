package talos

import (
	"context"
	"strings"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	configapi "github.com/siderolabs/talos/pkg/machinery/api/resource/config"
	extensionsapi "github.com/siderolabs/talos/pkg/machinery/api/resource/definitions/extensions"
	runtimeapi "github.com/siderolabs/talos/pkg/machinery/api/resource/definitions/runtime"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// status asks its questions at once, so that a slow link costs few round trips.
func (c *conn) status(ctx context.Context) (Status, error) {
	s := Status{State: Configured, UUID: c.uuid}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { s.Image.Version, err = c.version(ctx); return err })
	group.Go(func() error { return c.readExtensions(ctx, &s) })
	group.Go(func() (err error) { s.BootID, err = c.readFile(ctx, "/proc/sys/kernel/random/boot_id"); return err })
	group.Go(func() (err error) { s.Config, err = c.config(ctx); return err })
	group.Go(func() (err error) { s.Stage, err = c.stage(ctx); return err })
	group.Go(func() error {
		reply, err := c.machine.Hostname(ctx, &emptypb.Empty{})
		s.Hostname = only(reply.GetMessages()).GetHostname()
		return err
	})
	group.Go(func() error { return c.readServices(ctx, &s) })
	err := group.Wait()
	return s, err
}

func (c *conn) version(ctx context.Context) (string, error) {
	reply, err := c.machine.Version(ctx, &emptypb.Empty{})
	return only(reply.GetMessages()).GetVersion().GetTag(), err
}

// readExtensions also finds the schematic, which the image factory adds as one.
func (c *conn) readExtensions(ctx context.Context, s *Status) error {
	stream, err := c.resources.List(ctx, &cosi.ListRequest{Namespace: runtime.NamespaceName, Type: runtime.ExtensionStatusType})
	if err != nil {
		return err
	}
	return receive(stream, func(reply *cosi.ListResponse) error {
		var layer extensionsapi.Layer
		err := proto.Unmarshal(reply.GetResource().GetSpec().GetProtoSpec(), &layer)
		switch name := layer.GetMetadata().GetName(); name {
		case "schematic":
			s.Image.Schematic = layer.GetMetadata().GetVersion()
		case "modules.dep": // Talos makes it for the kernel modules of the others
		default:
			s.Extensions = append(s.Extensions, name)
		}
		return err
	})
}

func (c *conn) readFile(ctx context.Context, path string) (string, error) {
	stream, err := c.machine.Read(ctx, &machineapi.ReadRequest{Path: path})
	if err != nil {
		return "", err
	}
	var text []byte
	err = receive(stream, func(data *common.Data) error {
		text = append(text, data.GetBytes()...)
		return nil
	})
	return strings.TrimSpace(string(text)), err
}

func (c *conn) config(ctx context.Context) (Config, error) {
	var spec configapi.MachineConfigSpec
	if err := c.get(ctx, config.NamespaceName, config.MachineConfigType, config.ActiveID, &spec); err != nil {
		return Config{}, err
	}
	return configOf(spec.GetYamlMarshalled()), nil
}

func (c *conn) stage(ctx context.Context) (string, error) {
	var spec runtimeapi.MachineStatusSpec
	err := c.get(ctx, runtime.NamespaceName, runtime.MachineStatusType, runtime.MachineStatusID, &spec)
	if status.Code(err) == codes.NotFound {
		return runtime.MachineStageBooting.String(), nil
	}
	return runtime.MachineStage(spec.GetStage()).String(), err
}

// readServices fills in the services, and what etcd has on disk.
func (c *conn) readServices(ctx context.Context, s *Status) error {
	reply, err := c.machine.ServiceList(ctx, &emptypb.Empty{})
	if err != nil {
		return err
	}
	for _, info := range only(reply.GetMessages()).GetServices() {
		s.Services = append(s.Services, serviceOf(info))
	}
	// The etcd service is registered after /var is mounted. Before that its
	// directory is missing on a member too.
	if !hasService(s.Services, "etcd") {
		return nil
	}
	if s.EtcdData, err = c.hasFiles(ctx, constants.EtcdDataPath); err != nil || s.EtcdData {
		return err
	}
	// On the way down /var is unmounted again.
	stage, err := c.stage(ctx)
	s.EtcdEmpty = stage == runtime.MachineStageBooting.String() || stage == runtime.MachineStageRunning.String()
	return err
}

func serviceOf(info *machineapi.ServiceInfo) Service {
	service := Service{Name: info.GetId(), State: info.GetState(), Message: info.GetHealth().GetLastMessage()}
	if events := info.GetEvents().GetEvents(); len(events) > 0 && service.Message == "" {
		service.Message = events[len(events)-1].GetMsg()
	}
	// These three have a health check, so unknown health is one not yet passed.
	checked := service.Name == "etcd" || service.Name == "kubelet" || service.Name == "apid"
	service.Healthy = service.State == "Running" && (info.GetHealth().GetHealthy() || info.GetHealth().GetUnknown() && !checked)
	return service
}

func (c *conn) hasFiles(ctx context.Context, directory string) (bool, error) {
	stream, err := c.machine.List(ctx, &machineapi.ListRequest{Root: directory})
	if err != nil {
		return false, err
	}
	found := false
	err = receive(stream, func(file *machineapi.FileInfo) error {
		found = found || file.GetName() != directory
		return nil
	})
	// Talos gives this error no code of its own.
	if err != nil && strings.Contains(err.Error(), "no such file or directory") {
		return false, nil
	}
	return found, err
}
