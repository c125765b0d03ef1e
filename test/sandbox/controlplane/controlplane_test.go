package controlplane

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/test/testenv"
)

func needLinux(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8")
	}
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

// TestMain doubles as the parent that TestProgramsDieWithTheirParent kills.
func TestMain(m *testing.M) {
	dir := os.Getenv("CONTROLPLANE_PARENT_DIR")
	if dir == "" {
		os.Exit(m.Run())
	}
	c := &ControlPlane{dir: dir, Address: netip.AddrPortFrom(privateAddress(), 0)}
	if err := c.startEtcd(context.Background(), nil); err != nil {
		panic(err)
	}
	fmt.Println(strings.TrimPrefix(c.etcdURL(), "http://"))
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func TestProgramsDieWithTheirParent(t *testing.T) {
	needLinux(t)
	testenv.Tool(t, "etcd")
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env = append(os.Environ(), "CONTROLPLANE_PARENT_DIR="+t.TempDir())
	parent.Stderr = t.Output()
	if _, err := parent.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	stdout, err := parent.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	etcd := strings.TrimSpace(line)
	if !listens(etcd) {
		t.Fatalf("etcd does not listen on %q", etcd)
	}

	_ = parent.Process.Kill()
	_ = parent.Wait()

	for deadline := time.Now().Add(time.Minute); listens(etcd); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("etcd outlived its parent")
		}
	}
}

func TestAProgramThatEndsWhileStartingIsReportedWithItsLog(t *testing.T) {
	needLinux(t)
	if err := Installed(); err != nil {
		testenv.Missing(t, err)
	}
	_, err := Start(t.Context(), Options{Dir: t.TempDir(), ServiceCIDRs: []string{"not-a-subnet"}})
	if err == nil || !strings.Contains(err.Error(), "kube-apiserver ended") || !strings.Contains(err.Error(), "service-cluster-ip-range") {
		t.Fatalf("got %v", err)
	}
}

func TestGateCutsConnectionsToAnAddressThatItDrops(t *testing.T) {
	needLinux(t)
	backend, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Close()
	go func() {
		if conn, err := backend.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	gate := NewGate(netip.MustParseAddrPort(backend.Addr().String()))
	defer gate.Close()
	dropped, kept := netip.AddrPortFrom(privateAddress(), 6443), netip.AddrPortFrom(privateAddress(), 6443)
	if err := gate.Set(dropped, kept); err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("tcp", dropped.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprintln(conn, "echo")
	reader := bufio.NewReader(conn)
	if line, err := reader.ReadString('\n'); line != "echo\n" {
		t.Fatalf("read %q, %v through the gate", line, err)
	}

	if err := gate.Set(kept); err != nil {
		t.Fatal(err)
	}

	if _, err := reader.ReadByte(); err == nil {
		t.Error("the connection is still open")
	}
	if listens(dropped.String()) || !listens(kept.String()) {
		t.Error("the gate listens in the wrong places")
	}
}
