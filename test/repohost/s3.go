package repohost

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/test/sandbox/child"
	"github.com/kubepve/kubepve/test/testenv"
)

// S3Server is SeaweedFS. Its endpoint is the relay's Address, over plain HTTP, in any region.
type S3Server struct {
	*Relay
	// Bucket exists, and is empty.
	Bucket, AccessKey, SecretKey string
}

const s3Identities = `{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
	"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`

var grpcSocket = regexp.MustCompile(`/tmp/seaweedfs-[a-z0-9]+-grpc-[0-9]+\.sock`)

// S3 starts a server that ends with the test. SeaweedFS holds back writes for its first
// 15 seconds, so start it before the rest of a rig.
func S3(tb testing.TB) S3Server {
	tb.Helper()
	testenv.Slow(tb)
	s := S3Server{Bucket: "backups", AccessKey: "test-access-key", SecretKey: "test-secret-key"}
	// Another process may take a free port before the server binds it.
	for attempt := 1; ; attempt++ {
		address, err := s.start(tb)
		if err == nil {
			s.Relay = newRelay(tb, address)
			return s
		} else if attempt == 3 || !strings.Contains(err.Error(), "address already in use") {
			tb.Fatal(err)
		}
	}
}

func (s S3Server) start(tb testing.TB) (address string, _ error) {
	dir := tb.TempDir()
	must(tb, os.WriteFile(filepath.Join(dir, "s3.json"), fmt.Appendf(nil, s3Identities, s.AccessKey, s.SecretKey), 0o600))
	cmd := exec.Command(testenv.Tool(tb, "weed"), "-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0",
		"-filer", "-filer.localSocket=filer.sock", "-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0")
	// By default it makes seven files for a bucket, which is slow.
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TMPDIR=" + dir, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	addresses := map[string]string{}
	var taken []net.Listener
	for _, service := range []string{"master", "volume", "filer", "s3"} {
		for _, option := range []string{service + ".port", service + ".port.grpc"} {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(tb, err)
			taken, addresses[option] = append(taken, listener), listener.Addr().String()
			cmd.Args = append(cmd.Args, fmt.Sprintf("-%s=%d", option, listener.Addr().(*net.TCPAddr).Port))
		}
	}
	for _, listener := range taken {
		must(tb, listener.Close())
	}
	server, err := child.Start(cmd, filepath.Join(dir, "log"))
	must(tb, err)
	tb.Cleanup(func() {
		server.Kill()
		// No option moves these.
		for _, socket := range grpcSocket.FindAllString(server.Output(), -1) {
			_ = os.Remove(socket)
		}
	})

	// The filer asks for no signature. A bucket is a directory of its, and a file's data needs the volume server.
	ctx, cancel := context.WithTimeout(tb.Context(), 2*time.Minute)
	defer cancel()
	bucket := addresses["filer.port"] + "/buckets/" + s.Bucket
	for _, step := range []struct{ method, url, body string }{
		{http.MethodPut, bucket + "/ready", "ready"},
		{http.MethodDelete, bucket + "/ready", ""},
		{http.MethodGet, addresses["s3.port"] + "/status", ""},
	} {
		for !succeeds(ctx, step.method, "http://"+step.url, step.body) {
			select {
			case <-server.Exited:
				return "", fmt.Errorf("weed ended while starting:\n%s", server.Output())
			case <-ctx.Done():
				return "", fmt.Errorf("waiting for weed to answer %s %s:\n%s", step.method, step.url, server.Output())
			case <-time.After(50 * time.Millisecond):
			}
		}
	}
	return addresses["s3.port"], nil
}

func succeeds(ctx context.Context, method, url, body string) bool {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode < 300
}
