package talos

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	extensionsapi "github.com/siderolabs/talos/pkg/machinery/api/resource/definitions/extensions"
	runtimeapi "github.com/siderolabs/talos/pkg/machinery/api/resource/definitions/runtime"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/kubepve/kubepve/talos/internal/documents"
)

// Installation is how Talos was built for a node.
type Installation struct {
	// Platform is like nocloud or metal. It decides the names of the node's links,
	// and whether it reads [Nocloud] data, so an upgrade must keep it.
	Platform   string
	SecureBoot bool
	// Schematic is nil if the image's is not known, or has more than a [Schematic] can say.
	Schematic *Schematic
}

// Installer returns the name that an image factory has for the installer of such an image.
func (i Installation) Installer() string {
	if i.SecureBoot {
		return i.Platform + "-installer-secureboot"
	}
	return i.Platform + "-installer"
}

// Installation reads how a node's Talos was built.
func (c *Client) Installation(ctx context.Context, node Node) (found Installation, _ error) {
	err := c.call(ctx, node, "read its image", func(ctx context.Context, conn *conn) error {
		version, err := conn.machine.Version(ctx, &emptypb.Empty{})
		if err != nil {
			return err
		}
		var security runtimeapi.SecurityStateSpec
		if err := conn.get(ctx, runtime.NamespaceName, runtime.SecurityStateType, runtime.SecurityStateID, &security); err != nil && status.Code(err) != codes.NotFound {
			return err
		}
		found.Platform, found.SecureBoot = only(version.GetMessages()).GetPlatform().GetName(), security.GetSecureBoot()
		found.Schematic, err = conn.schematic(ctx)
		return err
	})
	return found, err
}

// schematic takes what the factory wrote into the image, or else the names of the
// extensions. Either counts only if it hashes to the image's ID.
func (c *conn) schematic(ctx context.Context) (*Schematic, error) {
	stream, err := c.resources.List(ctx, &cosi.ListRequest{Namespace: runtime.NamespaceName, Type: runtime.ExtensionStatusType})
	if err != nil {
		return nil, err
	}
	var id string
	var written, listed Schematic
	err = receive(stream, func(reply *cosi.ListResponse) error {
		var layer extensionsapi.Layer
		err := proto.Unmarshal(reply.GetResource().GetSpec().GetProtoSpec(), &layer)
		switch about := layer.GetMetadata(); about.GetName() {
		case "schematic":
			id, written = about.GetVersion(), parseSchematic(about.GetExtraInfo())
		case "modules.dep":
		default:
			listed.Extensions = append(listed.Extensions, "siderolabs/"+about.GetName())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if id == "" && len(listed.Extensions) == 0 {
		return &Schematic{}, nil // Talos's own installer
	}
	for _, candidate := range []Schematic{written, listed, {Extensions: slices.Sorted(slices.Values(listed.Extensions))}} {
		if candidate.ID() == id {
			return &candidate, nil
		}
	}
	return nil, nil
}

func parseSchematic(text string) Schematic {
	var file struct {
		Customization struct {
			KernelArgs []string `yaml:"extraKernelArgs"`
			Extensions struct {
				Official []string `yaml:"officialExtensions"`
			} `yaml:"systemExtensions"`
		}
	}
	_ = yaml.Unmarshal([]byte(text), &file) // what is misread has another ID
	return Schematic{Extensions: file.Customization.Extensions.Official, KernelArgs: file.Customization.KernelArgs}
}

// NewFromTalosconfig returns a client with the certificate of a talosconfig's current
// context, which must be an administrator's, and that context's endpoints and nodes.
func NewFromTalosconfig(data []byte, opts ...Option) (c *Client, hosts []string, err error) {
	var file struct {
		Context  string
		Contexts map[string]struct {
			Endpoints, Nodes []string
			CA, Crt, Key     string
		}
	}
	if err := yaml.Unmarshal(data, &file); err != nil {
		return nil, nil, fmt.Errorf("not a talosconfig: %s", withoutValues(err))
	}
	current, found := file.Contexts[file.Context]
	if !found {
		return nil, nil, errors.New("not a talosconfig, or one without a current context")
	}
	decode := func(text string) []byte {
		data, _ := base64.StdEncoding.DecodeString(text) // what is damaged fails below
		return data
	}
	admin, err := tls.X509KeyPair(decode(current.Crt), decode(current.Key))
	authority, _ := pem.Decode(decode(current.CA))
	if err != nil || authority == nil {
		return nil, nil, fmt.Errorf("context %s has no CA, certificate and key that can be read; a cluster that Omni manages has none", file.Context)
	}
	c = &Client{admin: &admin, dialTimeout: defaultDialTimeout}
	switch c.ca, err = x509.ParseCertificate(authority.Bytes); {
	case err != nil:
		return nil, nil, fmt.Errorf("the CA of context %s: %w", file.Context, err)
	case admin.Leaf.NotAfter.Before(time.Now()):
		return nil, nil, fmt.Errorf("the certificate of context %s expired on %s", file.Context, admin.Leaf.NotAfter.Format(time.DateOnly))
	case !slices.Contains(admin.Leaf.Subject.Organization, string(role.Admin)):
		return nil, nil, fmt.Errorf("context %s has the role %s, and machine configs can be read only with %s", file.Context, strings.Join(admin.Leaf.Subject.Organization, ", "), role.Admin)
	}
	for _, opt := range opts {
		opt(c)
	}
	return c, slices.Concat(current.Endpoints, current.Nodes), nil
}

// Secrets returns those that a control plane's config was made from.
func (c Config) Secrets() (*Secrets, error) {
	if !c.ControlPlane() {
		return nil, errors.New("only a control plane's config holds all of the cluster's secrets")
	}
	provider, err := documents.Load(c.raw(), newestMinor)
	if err != nil {
		return nil, fmt.Errorf("%w: %s", ErrInvalidConfig, withoutValues(err))
	}
	bundle := secrets.NewBundleFromConfig(secrets.NewClock(), provider)
	if err := checkBundle(*bundle); err != nil {
		return nil, fmt.Errorf("its main document lacks some of the cluster's secrets: %s", strings.Join(problems(err), "; "))
	}
	return &Secrets{bundle: bundle}, nil
}
