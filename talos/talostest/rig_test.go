package talostest_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/talos/internal/iso9660"
	"github.com/kubepve/kubepve/talos/talostest"
)

const (
	latest = "v1.13.9"
	mac    = "BC:24:11:00:00:01"
)

var secrets = sync.OnceValue(func() *talos.Secrets { return must(talos.GenerateSecrets(latest)) })

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a lab of one machine, which would come up if nothing were changed.
type rig struct {
	t        *testing.T
	ctx      context.Context
	changed  chan struct{}
	machine  *talostest.Machine
	hardware talostest.Hardware
	options  talos.ConfigOptions
	client   *talos.Client
	node     talos.Node
}

func installer(platform string, extensions ...string) string {
	return "factory.example.com/" + platform + "installer/" + talos.Schematic{Extensions: extensions}.ID() + ":" + latest
}

func newRig(t *testing.T, version string, hooks talostest.Hooks) *rig {
	t.Parallel()
	r := &rig{t: t, changed: make(chan struct{}, 1), client: must(talos.New(secrets(), talos.WithDialTimeout(time.Minute)))}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	hooks.Changed = func() {
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
	factory := talostest.NewFactory()
	lab := talostest.NewLab(talostest.Options{Factory: factory, Hooks: hooks})
	t.Cleanup(lab.Close)

	r.ctx, r.machine = ctx, lab.NewMachine("cp-1")
	r.node = talos.Node{Address: netip.AddrFrom4([4]byte{127, 252, byte(rand.N(256)), byte(1 + rand.N(254))}), UUID: "8a1f0c7e-5b1d-4c58-9a53-2f6f3d1b7c01"}
	r.hardware = talostest.Hardware{
		UUID: r.node.UUID, CPU: "host", GuestAgent: true,
		NICs:   []talostest.NIC{{MAC: mac, Leases: []netip.Prefix{netip.PrefixFrom(r.node.Address, 24)}}},
		Drives: []talostest.Drive{{Device: "/dev/vda", Boot: 1}, {ISO: factory.ISO(version, talos.GuestAgent), Boot: 2}},
	}
	r.options = talos.ConfigOptions{
		Cluster: "lab", Endpoint: "https://192.0.2.10:6443", ControlPlane: true, Hostname: "cp-1",
		TalosVersion: version, Kubernetes: talos.KubernetesAt("1.34.3"), InstallDisk: "/dev/vda",
		InstallerImage: "factory.example.com/nocloud-installer/" + talos.Schematic{Extensions: []string{talos.GuestAgent}}.ID() + ":" + version,
	}
	return r
}

// addDisc adds a CD-ROM that has the files that are not empty.
func (r *rig) addDisc(label string, texts map[string]string) {
	files := map[string][]byte{}
	for name, text := range texts {
		if text != "" {
			files[name] = []byte(text)
		}
	}
	r.hardware.Drives = append(r.hardware.Drives, talostest.Drive{ISO: must(iso9660.Image(label, files))})
}

func (r *rig) config() talos.Config { return must(talos.NewConfig(secrets(), r.options)) }

func (r *rig) install() {
	r.t.Helper()
	check(r.t, r.client.Install(r.ctx, r.node, r.config()))
}

func (r *rig) powerOn(phases ...talostest.Phase) talostest.Info {
	r.t.Helper()
	r.machine.PowerOn(r.hardware)
	return r.reach(phases...)
}

func (r *rig) reach(phases ...talostest.Phase) talostest.Info {
	r.t.Helper()
	return r.until(func(info talostest.Info) bool { return slices.Contains(phases, info.Phase) })
}

func (r *rig) until(done func(talostest.Info) bool) talostest.Info {
	r.t.Helper()
	for {
		info := r.machine.Info()
		if done(info) {
			return info
		}
		select {
		case <-r.changed:
		case <-r.ctx.Done():
			r.t.Fatalf("the machine is still %s %s", info.Phase, info.Problem)
		}
	}
}

// dial returns a plain gRPC client, with the certificate of s if there is one.
func (r *rig) dial(s *talos.Secrets) machineapi.MachineServiceClient {
	settings := &tls.Config{InsecureSkipVerify: true}
	if s != nil {
		var file struct {
			Contexts map[string]struct{ Crt, Key string }
		}
		check(r.t, yaml.Unmarshal(must(s.Talosconfig(talos.TalosconfigOptions{Cluster: "lab"})), &file))
		admin, decode := file.Contexts["lab"], base64.StdEncoding.DecodeString
		settings.Certificates = []tls.Certificate{must(tls.X509KeyPair(must(decode(admin.Crt)), must(decode(admin.Key))))}
	}
	conn := must(grpc.NewClient("passthrough:///"+r.node.Address.String()+":50000", grpc.WithTransportCredentials(credentials.NewTLS(settings))))
	r.t.Cleanup(func() { _ = conn.Close() })
	return machineapi.NewMachineServiceClient(conn)
}
