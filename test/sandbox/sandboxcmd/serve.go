package sandboxcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster/starter"
	"github.com/kubepve/kubepve/proxmox/proxmoxtest"
	"github.com/kubepve/kubepve/talos/talostest"
	"github.com/kubepve/kubepve/test/sandbox"
	"github.com/kubepve/kubepve/test/sandbox/storagehost"
)

// stateDir is the only part of DIR that serve removes.
func stateDir(dir string) string { return filepath.Join(dir, ".sandbox") }

func serveCommand(dir *string) *cobra.Command {
	var storage string
	var version int
	var existing bool
	cmd := &cobra.Command{
		Use:   "serve --dir DIR",
		Short: "Run three empty Proxmox hosts until interrupted",
		Long: `Serve writes DIR/cluster.yaml and then DIR/env, which a shell sources.
When it ends, it writes the Proxmox requests that it got to DIR/requests.json.`,
		Example: "  sandbox serve --dir /tmp/lab --storage lvmthin &",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			kind := storagehost.Kind(storage)
			if kind != storagehost.Dir && kind != storagehost.LVMThin {
				return fmt.Errorf("--storage is %q, but must be dir or lvmthin", storage)
			}
			if version != 8 && version != 9 {
				return fmt.Errorf("--proxmox is %d, but must be 8 or 9", version)
			}
			return serve(cmd.Context(), *dir, paced(sandbox.Options{Dir: stateDir(*dir), Storage: kind, Version: version}), existing, cmd.ErrOrStderr())
		},
	}
	cmd.Flags().StringVar(&storage, "storage", "dir", "what volumes are kept on: dir or lvmthin")
	cmd.Flags().IntVar(&version, "proxmox", 9, "the version of Proxmox VE to play: 8 or 9")
	cmd.Flags().BoolVar(&existing, "existing", false, "also start a Talos cluster that kubepve did not make, and write DIR/talosconfig and DIR/kubeconfig")
	return cmd
}

// paced gives each step a fraction of its real time: enough to see the order
// of things, and for a missing wait to show.
func paced(o sandbox.Options) sandbox.Options {
	const ms = time.Millisecond
	o.Proxmox = func(c *proxmoxtest.Config) {
		c.Timing = proxmoxtest.Timing{Task: 150 * ms, Lag: 2000 * ms, Tasks: map[string]time.Duration{"download": 800 * ms}}
	}
	o.Talos = func(t *talostest.Options) {
		t.Timing = talostest.Timing{Boot: 600 * ms, Install: 800 * ms, Shutdown: 200 * ms, EtcdJoin: 200 * ms}
	}
	o.Delays = sandbox.Delays{PodStart: 100 * ms, PodStop: 100 * ms, Attach: 200 * ms, Detach: 200 * ms}
	return o
}

func serve(ctx context.Context, dir string, o sandbox.Options, existing bool, log io.Writer) (err error) {
	if serving(dir) {
		return fmt.Errorf("a sandbox already runs in %s: end it, or choose another directory", dir)
	}
	envFile := filepath.Join(dir, "env")
	if err := errors.Join(os.RemoveAll(o.Dir), removeFile(envFile)); err != nil {
		return err
	}
	s, err := sandbox.Start(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removeFile(envFile), s.Close(), writeRequests(dir, s)) }()

	if s.Token, err = operatorToken(s, o.Version); err != nil {
		return err
	}
	next := "apply -f " + filepath.Join(dir, "cluster.yaml")
	if existing {
		if err := startExisting(ctx, dir, s); err != nil {
			return err
		}
		next = fmt.Sprintf("import --talosconfig %s --out %s --factory-url %s --chart-repository %s",
			filepath.Join(dir, "talosconfig"), filepath.Join(dir, sandbox.HandmadeName), s.FactoryURL, s.ChartsURL)
	}
	env := append(s.Env(), "KUBECONFIG="+filepath.Join(dir, "kubeconfig"))
	if err := errors.Join(
		os.WriteFile(addressFile(dir), []byte(strings.TrimPrefix(s.FactoryURL, "http://")), 0o600),
		os.WriteFile(filepath.Join(dir, "cluster.yaml"), s.ClusterFile(sandbox.FileOptions{}), 0o644),
		os.WriteFile(filepath.Join(o.Dir, "env"), exports(env), 0o600),
	); err != nil {
		return err
	}
	// Whoever waits for this file must find it whole.
	if err := os.Rename(filepath.Join(o.Dir, "env"), envFile); err != nil {
		return err
	}
	fmt.Fprintf(log, "Proxmox VE %d is simulated at %s, with %s storage. In another shell:\n\n  . %s\n  kubectl pve %s\n",
		o.Version, s.Endpoint, o.Storage, envFile, next)
	<-ctx.Done()
	return nil
}

func startExisting(ctx context.Context, dir string, s *sandbox.Sandbox) error {
	c, talosconfig, err := s.StartHandmade(ctx, sandbox.HandmadeOptions{})
	if err != nil {
		return err
	}
	for name, source := range map[string]string{"talosconfig": talosconfig, "kubeconfig": c.Kubeconfig} {
		data, err := os.ReadFile(source)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// operatorToken has exactly the privileges that users are told to give theirs.
func operatorToken(s *sandbox.Sandbox, version int) (string, error) {
	needed, err := starter.OperatorGrants(version)
	if err != nil {
		return "", err
	}
	var grants []proxmoxtest.Grant
	for _, grant := range needed {
		grants = append(grants, proxmoxtest.Grant{Path: grant.Path, Privileges: grant.Privileges})
	}
	return s.Proxmox.AddToken("kubepve@pve!operator", grants...), nil
}

func exports(env []string) []byte {
	var script []byte
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		script = fmt.Appendf(script, "export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	return script
}

func writeRequests(dir string, s *sandbox.Sandbox) error {
	data, err := json.Marshal(s.Proxmox.Requests())
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "requests.json"), data, 0o600); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil // the directory was removed first
}

func removeFile(name string) error {
	if err := os.Remove(name); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func addressFile(dir string) string { return filepath.Join(stateDir(dir), "address") }

// serving asks the sandbox itself, since one that was killed leaves its files.
func serving(dir string) bool {
	address, err := os.ReadFile(addressFile(dir))
	if err != nil {
		return false
	}
	conn, err := net.DialTimeout("tcp", string(address), 5*time.Second)
	return err == nil && conn.Close() == nil
}
