package backup

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kopia/kopia/repo"

	"github.com/kubepve/kubepve/snapshot"
	"github.com/kubepve/kubepve/snapshot/host"
	"github.com/kubepve/kubepve/test/repohost"
	"github.com/kubepve/kubepve/test/testenv"
)

// stock connects the kopia program with nothing but the password, and returns what runs it.
func (r *rig) stock(storage ...string) func(args ...string) string {
	program, home := testenv.Tool(r, "kopia"), r.TempDir()
	run := func(args ...string) string {
		r.Helper()
		var complaint bytes.Buffer
		cmd := exec.CommandContext(r.Context(), program, args...)
		cmd.Env, cmd.Stderr = []string{"HOME=" + home, "KOPIA_PASSWORD=" + password, "KOPIA_CHECK_FOR_UPDATES=false"}, &complaint
		out, err := cmd.Output()
		if err != nil {
			r.Fatalf("kopia %s: %v\n%s", args, err, &complaint)
		}
		return string(out)
	}
	run(append([]string{"repository", "connect"}, storage...)...)
	return run
}

func (r *rig) restoredByKopia(kopia func(...string) string, b snapshot.Backup) {
	r.Helper()
	dir := r.TempDir()
	kopia("restore", b.ID, dir)
	image, err := os.ReadFile(filepath.Join(dir, "disk.img"))
	if r.must(err); !bytes.Equal(image, r.want[b.Name]) {
		r.Errorf("kopia's image of %s differs", b.Name)
	}
	for file, want := range map[string]string{"claim.yaml": "kind: PersistentVolumeClaim\n", "volume.yaml": "name: pv-db\n"} {
		if text, err := os.ReadFile(filepath.Join(dir, file)); err != nil || !strings.Contains(string(text), want) {
			r.Errorf("%s: %v\n%s", file, err, text)
		}
	}
}

func TestTheKopiaProgramReadsBackupsAndLeavesThemAlone(t *testing.T) {
	testenv.Slow(t)
	r := newRig(t, Options{format: &repo.NewRepositoryOptions{}})
	d := newDisk("db", 65*mib+512).fill(mib, mib).fill(64*mib, mib+512)
	r.backUp(d, "first")
	second := r.backUp(d.fill(mib+chunk, 10), "second")
	kopia := r.stock("filesystem", "--path", r.opts.Location)

	var listed []struct{ ID, Description string }
	r.must(json.Unmarshal([]byte(kopia("snapshot", "list", "--all", "--json", "--tags", "name:second")), &listed))
	if len(listed) != 1 || listed[0].ID != second.ID || listed[0].Description != "second" {
		t.Errorf("kopia lists %+v", listed)
	}
	kopia("policy", "set", "--global", "--keep-latest=1", "--keep-hourly=0", "--keep-daily=0", "--keep-weekly=0", "--keep-monthly=0", "--keep-annual=0")
	kopia("snapshot", "expire", "--all", "--delete")
	r.holds("first", "second")

	// Its own snapshots survive our prune, which then keeps to its margins.
	own := t.TempDir()
	r.must(os.WriteFile(filepath.Join(own, "notes.txt"), []byte("mine"), 0o600))
	kopia("snapshot", "create", own)
	if r.prune(1); !r.said("another program") {
		t.Errorf("it said %q", r.events)
	}
	kopia("snapshot", "verify", "--verify-files-percent=100")
	r.restoredByKopia(kopia, second)
}

func TestSFTPAndS3(t *testing.T) {
	testenv.Slow(t)
	for name, start := range map[string]func(*testing.T) (Options, *repohost.Relay, []string){
		"sftp": func(t *testing.T) (Options, *repohost.Relay, []string) {
			s := repohost.SFTP(t)
			address, port, _ := strings.Cut(s.Address, ":")
			return Options{Location: s.URL + "/new", SSH: []host.Option{host.WithSSHConfig(s.SSHConfig)}}, s.Relay,
				[]string{"sftp", "--host", address, "--port", port, "--username", s.User, "--keyfile", s.Key, "--known-hosts", s.KnownHosts, "--path", s.Dir + "/new"}
		},
		"s3": func(t *testing.T) (Options, *repohost.Relay, []string) {
			s := repohost.S3(t)
			return Options{Location: "s3://" + s.Bucket + "/lab?endpoint=http://" + s.Address, S3: S3{AccessKey: s.AccessKey, SecretKey: s.SecretKey}}, s.Relay,
				[]string{"s3", "--endpoint", s.Address, "--disable-tls", "--bucket", s.Bucket, "--prefix", "lab/", "--access-key", s.AccessKey, "--secret-access-key", s.SecretKey}
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts, relay, stock := start(t)
			r, d := newRig(t, opts), newDisk("db", 4*mib)
			r.backUp(d.fill(0, 3*mib), "first")

			relay.CutAfter(mib)
			second := r.backUp(d.fill(0, 3*mib), "second")
			cuts := relay.Cuts()
			relay.CutAfter(mib)
			if r.holds("first", "second"); cuts == 0 || relay.Cuts() == cuts {
				t.Errorf("%d connections were cut, and then %d", cuts, relay.Cuts())
			}
			if removed := r.prune(1); removed.Freed < 3*mib-chunk {
				t.Errorf("it freed %d bytes", removed.Freed)
			}
			r.restoredByKopia(r.stock(stock...), second)

			if name == "sftp" {
				// The S3 client goes on trying for a minute.
				d.fill(0, 3*mib).during = func() { relay.SetReachable(false) }
				_, err := r.try(d, "third")
				r.refused(err, snapshot.ErrArchive, "no SFTP session")
			}
			relay.SetReachable(false)
			_, err := Open(t.Context(), r.opts)
			r.refused(err, nil, "reaching the repository")
			relay.SetReachable(true)
			r.holds("second")
		})
	}
}
