package talos_test

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/kubepve/kubepve/talos"
	"github.com/kubepve/kubepve/test/testenv"
)

// edited returns our secrets as a file, with the value of one key replaced.
func edited(key, value string) []byte {
	return regexp.MustCompile(`(?m)^( +`+key+`:) .*$`).ReplaceAll(must(ours().Marshal()), []byte("$1 "+value))
}

func TestSavedSecretsArePrivateAndNeverReplaced(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "new", "secrets.yaml")
	_, err := talos.LoadSecrets(path)
	fails(t, err, fs.ErrNotExist, path)

	check(t, ours().Save(path))
	fails(t, theirs().Save(path), fs.ErrExist, path)
	equal(t, "the file", string(must(must(talos.LoadSecrets(path)).Marshal())), string(must(ours().Marshal())))
	ignore := filepath.Join(filepath.Dir(path), ".gitignore")
	equal(t, "files left", must(filepath.Glob(filepath.Join(filepath.Dir(path), "*"))), []string{ignore, path})
	equal(t, "git ignores it", strings.Contains(string(must(os.ReadFile(ignore))), "/secrets.yaml\n"), true)
	if runtime.GOOS != "windows" {
		equal(t, "mode", must(os.Stat(path)).Mode().Perm(), 0o600)
	}
}

func TestOfRacingSavesOneWinsAndAllReadItsSecrets(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "secrets.yaml")
	winners, seen := make(chan string, 16), make(chan string, 16)
	var racers sync.WaitGroup
	for i := range cap(seen) {
		s := must(talos.ParseSecrets(edited("id", fmt.Sprint("racer", i))))
		racers.Go(func() {
			if err := s.Save(path); err == nil {
				winners <- s.ClusterID()
			} else if !errors.Is(err, fs.ErrExist) {
				t.Error(err)
			}
			seen <- must(talos.LoadSecrets(path)).ClusterID()
		})
	}
	racers.Wait()
	close(seen)
	if len(winners) != 1 {
		t.Fatalf("%d saves won", len(winners))
	}
	winner := <-winners
	for id := range seen {
		equal(t, "cluster ID", id, winner)
	}
}

func TestEncryptedSecretsOpenOnlyWithTheirIdentity(t *testing.T) {
	t.Parallel()
	key, other := must(age.GenerateX25519Identity()), must(age.GenerateX25519Identity())
	armored := must(ours().Marshal(key.Recipient()))
	var binary bytes.Buffer
	w := must(age.Encrypt(&binary, key.Recipient()))
	must(w.Write(must(ours().Marshal())))
	check(t, w.Close())

	for _, data := range [][]byte{armored, binary.Bytes()} {
		equal(t, "in the clear", bytes.Contains(data, []byte("bootstraptoken")), false)
		equal(t, "cluster ID", must(talos.ParseSecrets(data, other, key)).ClusterID(), ours().ClusterID())
		_, err := talos.ParseSecrets(data)
		fails(t, err, talos.ErrEncrypted, "no identity")
		_, err = talos.ParseSecrets(data, other)
		fails(t, err, talos.ErrEncrypted, "another identity")
		_, err = talos.ParseSecrets(data[:len(data)-100], key)
		fails(t, err, nil, "damaged")
	}
}

func TestSecretsReadTheSameHoweverTheyWereSaved(t *testing.T) {
	t.Parallel()
	key := must(age.GenerateX25519Identity())
	plain := must(ours().Marshal())
	for _, data := range [][]byte{plain, must(ours().Marshal(key.Recipient()))} {
		crlf := bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
		for name, variant := range map[string][]byte{
			"CRLF":        crlf,
			"BOM":         append([]byte("\ufeff"), data...),
			"UTF-16":      must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf)),
			"blank lines": fmt.Appendf(nil, "\n%s\n\n", data),
			"no newline":  bytes.TrimSpace(data),
		} {
			s, err := talos.ParseSecrets(variant, key)
			check(t, err)
			equal(t, name, bytes.Equal(must(s.Marshal()), plain), true)
		}
	}
}

func TestWhatIsNotABundleIsNamedWithoutBeingQuoted(t *testing.T) {
	t.Parallel()
	plain := string(must(ours().Marshal()))
	for data, want := range map[string]string{
		"":                           "certs is required",
		marker:                       "not a Talos secrets bundle",
		"cluster: " + marker:         "line 1",
		plain[:len(plain)/2]:         "Talos secrets bundle",
		plain + "sops: {mac: a}":     "SOPS",
		plain + "---\n" + plain:      "more than one",
		string(edited("token", "")):  "trustdinfo.token is required",
		strings.Repeat("#", 1<<20+1): "larger than",
		string(must(talos.NewConfig(ours(), options(v113, true))).Bytes()): "--from-controlplane-config",
	} {
		_, err := talos.ParseSecrets([]byte(data))
		fails(t, err, nil, want)
	}
}

// VM markers hold the cluster ID, so another derivation would orphan every VM.
func TestTheClusterIDIsFrozen(t *testing.T) {
	t.Parallel()
	equal(t, "cluster ID", must(talos.ParseSecrets(edited("id", "c2FtcGxlIGNsdXN0ZXI="))).ClusterID(), "2f5d72b2b02aa037")
}

func TestSecretsAndConfigsDoNotPrint(t *testing.T) {
	t.Parallel()
	s := must(talos.ParseSecrets(edited("token", marker)))
	config := must(talos.NewConfig(s, options(v113, true)))
	service := talos.ExtensionService{Name: "tailscale", Environment: map[string]string{"TS_AUTHKEY": marker}}
	for _, value := range []any{s, *s, config, &config, talos.Status{Config: config}, struct{ c talos.Config }{config}, service} {
		shown := fmt.Sprintf("%v %+v %#v %s %x %s %s", value, value, value, value, value, must(json.Marshal(value)), must(yaml.Marshal(value)))
		if strings.Contains(shown, marker) || len(shown) > 2000 {
			t.Errorf("a %T prints as %.300s", value, shown)
		}
	}
}

func TestSecretsPassBetweenUsAndRealTalosctl(t *testing.T) {
	t.Parallel()
	talosctl, dir := testenv.Tool(t, "talosctl"), t.TempDir()
	run := func(args ...string) {
		cmd := exec.CommandContext(t.Context(), talosctl, args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("talosctl %v: %v\n%s", args, err, out)
		}
	}
	check(t, ours().Save(filepath.Join(dir, "ours.yaml")))
	run("gen", "config", "lab", "https://192.0.2.10:6443", "--with-secrets", "ours.yaml", "--output-types", "controlplane", "--output", "cp.yaml")
	run("gen", "secrets", "--from-controlplane-config", "cp.yaml", "--output-file", "theirs.yaml")

	back, err := talos.LoadSecrets(filepath.Join(dir, "theirs.yaml"))
	check(t, err)
	equal(t, "the secrets came back", bytes.Equal(must(back.Marshal()), must(ours().Marshal())), true)
	equal(t, "role", must(talos.ParseConfig(must(os.ReadFile(filepath.Join(dir, "cp.yaml"))))).ControlPlane(), true)
}

func TestTheKubeconfigIsAnAdministratorsUnderTheClustersCA(t *testing.T) {
	t.Parallel()
	var file struct {
		Clusters []struct{ Cluster map[string]string }
		Users    []struct{ User map[string]string }
		Current  string `yaml:"current-context"`
	}
	data := must(ours().Kubeconfig(talos.KubeconfigOptions{Cluster: "lab", Server: "https://k8s.example.com:7443", Lifetime: time.Hour}))
	check(t, yaml.Unmarshal(data, &file))
	certificate := func(encoded string) *x509.Certificate {
		block, _ := pem.Decode(must(base64.StdEncoding.DecodeString(encoded)))
		return must(x509.ParseCertificate(block.Bytes))
	}
	ca, admin := file.Clusters[0].Cluster["certificate-authority-data"], certificate(file.Users[0].User["client-certificate-data"])

	check(t, admin.CheckSignatureFrom(certificate(ca)))
	equal(t, "CA", certificate(ca).Subject.Organization, []string{"kubernetes"})
	equal(t, "groups", admin.Subject.Organization, []string{"system:masters"})
	equal(t, "validity, with an hour for clock skew", admin.NotAfter.Sub(admin.NotBefore), 2*time.Hour)
	equal(t, "server", file.Clusters[0].Cluster["server"], "https://k8s.example.com:7443")
	equal(t, "context", file.Current, "admin@lab")

	_, err := ours().Kubeconfig(talos.KubeconfigOptions{Cluster: "lab", Server: "192.0.2.10:6443"})
	fails(t, err, nil, "not a URL")
}

func FuzzParseSecrets(f *testing.F) {
	for _, seed := range []string{"", "cluster: {id: a}\ncerts: {os: {crt: '', key: ''}}", "-----BEGIN AGE ENCRYPTED FILE-----\n", "\xff\xfea\x00", "certs: {k8sserviceaccount: {}}"} {
		f.Add([]byte(seed))
	}
	f.Add(must(ours().Marshal()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := talos.ParseSecrets(data); err == nil {
			equal(t, "cluster ID after a round trip", must(talos.ParseSecrets(must(s.Marshal()))).ClusterID(), s.ClusterID())
		}
	})
}
