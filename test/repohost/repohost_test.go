package repohost_test

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/test/repohost"
	"github.com/kubepve/kubepve/test/testenv"
	"github.com/kubepve/kubepve/test/tools"
)

func TestSFTPTakesAFileUnlessItsRelayFails(t *testing.T) {
	t.Parallel()
	s := repohost.SFTP(t)
	sftp, _ := tools.File("sandbox/bin/sftp") // It came with the server.
	file, want := filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte("data"), 1<<18)
	if err := os.WriteFile(file, want, 0o600); err != nil {
		t.Fatal(err)
	}
	put := func() error {
		cmd := exec.CommandContext(t.Context(), sftp, "-F", s.SSHConfig, "-b", "-", s.URL[:len(s.URL)-len(s.Dir)])
		cmd.Stdin = strings.NewReader("put " + file + " " + s.Dir)
		return cmd.Run()
	}
	if s.CutAfter(100 << 10); put() == nil || s.Cuts() != 1 {
		t.Errorf("a cut did not stop the upload; %d connections were cut", s.Cuts())
	}
	if s.SetReachable(false); put() == nil {
		t.Error("an unreachable server took a file")
	}
	s.SetReachable(true)
	err := put()
	if got, _ := os.ReadFile(filepath.Join(s.Dir, "file")); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%d bytes arrived: %v", len(got), err)
	}
}

func TestS3TakesARepositoryAndAsksForItsKey(t *testing.T) {
	t.Parallel()
	s := repohost.S3(t)
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "kopia"), "repository", "create", "s3", "--disable-tls", "--region=test",
		"--endpoint", s.Address, "--bucket", s.Bucket, "--access-key", s.AccessKey, "--secret-access-key", s.SecretKey)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KOPIA_PASSWORD=test", "KOPIA_CHECK_FOR_UPDATES=false"}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
	response, err := http.Get("http://" + s.Address + "/" + s.Bucket + "/kopia.repository")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusForbidden {
		t.Errorf("without a key: %s", response.Status)
	}
}
