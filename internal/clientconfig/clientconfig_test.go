package clientconfig_test

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubepve/kubepve/internal/clientconfig"
	"github.com/kubepve/kubepve/talos"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func newSecrets() *talos.Secrets { return must(talos.GenerateSecrets("v1.13.9")) }

var ours, theirs = sync.OnceValue(newSecrets), sync.OnceValue(newSecrets)

const server = "https://192.0.2.10:6443"

func kubeconfig(s *talos.Secrets, user string, groups ...string) []byte {
	return must(s.Kubeconfig(talos.KubeconfigOptions{Cluster: "lab", Server: server, User: user, Groups: groups, Lifetime: time.Hour}))
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(path string) string { return string(must(os.ReadFile(path))) }

const work = `# mine
apiVersion: v1
kind: Config
current-context: work # for now
clusters:
- name: work
  cluster:
    server: https://198.51.100.1
    certificate-authority: ca.pem
users:
- name: work
  user:
    token: "0123"
    laterField: true
contexts:
- name: work
  context: {cluster: work, user: work}
`

func TestAKubeconfigIsMergedAndRenewedAndAllElseStays(t *testing.T) {
	target, link := write(t, work), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(target, link); err != nil {
		t.Skip(err)
	}
	result := must(clientconfig.MergeKubeconfig(t.Context(), []string{link}, kubeconfig(ours(), "")))
	same(t, "result", []any{"admin@lab", false, false}, []any{result.Context, result.Renewed, result.Current})
	first := must(clientcmd.LoadFromFile(target))

	edited := strings.NewReplacer("namespace: default", "namespace: shop", "server: "+server, "server: https://192.0.2.9\n    proxy-url: socks5://192.0.2.8").Replace(read(target))
	same(t, "error", nil, os.WriteFile(target, []byte(edited), 0o600))
	result = must(clientconfig.MergeKubeconfig(t.Context(), []string{link}, kubeconfig(ours(), "")))
	same(t, "result", []any{true, []string{"https://192.0.2.9"}}, []any{result.Renewed, result.Replaced})
	must(clientconfig.MergeKubeconfig(t.Context(), []string{link}, kubeconfig(ours(), "alice", "devs")))

	got := must(clientcmd.LoadFromFile(target))
	same(t, "entries", []int{2, 3, 3}, []int{len(got.Clusters), len(got.AuthInfos), len(got.Contexts)})
	same(t, "settings", []string{"work", "shop", server, "socks5://192.0.2.8"},
		[]string{got.CurrentContext, got.Contexts["admin@lab"].Namespace, got.Clusters["lab"].Server, got.Clusters["lab"].ProxyURL})
	if slices.Equal(first.AuthInfos["admin@lab"].ClientKeyData, got.AuthInfos["admin@lab"].ClientKeyData) {
		t.Error("the key was not renewed")
	}
	for name, want := range map[string]string{"admin@lab": "CN=admin,O=system:masters", "alice@lab": "CN=alice,O=devs"} {
		pair := must(tls.X509KeyPair(got.AuthInfos[name].ClientCertificateData, got.AuthInfos[name].ClientKeyData))
		same(t, "subject", want, pair.Leaf.Subject.String())
	}
	for line := range strings.Lines(work) {
		if !strings.Contains(read(target), line) {
			t.Errorf("%q is gone from:\n%s", line, read(target))
		}
	}
	same(t, "modes", []os.FileMode{os.ModeSymlink, 0o600}, []os.FileMode{must(os.Lstat(link)).Mode().Type(), must(os.Stat(target)).Mode()})
}

func TestAKubeconfigGoesIntoAnyEmptyFile(t *testing.T) {
	for _, text := range []string{"", "# later\n", "apiVersion: v1\nclusters: null\ncontexts: []\ncurrent-context: \"\"\n", `{"kind": "Config", "users": []}`} {
		path := write(t, text)
		result := must(clientconfig.MergeKubeconfig(t.Context(), []string{path}, kubeconfig(ours(), "")))
		same(t, "server", server, must(clientcmd.RESTConfigFromKubeConfig([]byte(read(path)))).Host)
		same(t, "current, JSON and commented", []bool{true, json.Valid([]byte(text)), text == "# later\n"},
			[]bool{result.Current, json.Valid([]byte(read(path))), strings.Contains(read(path), "# later")})
	}
}

func TestOfSeveralKubeconfigsTheOneWithTheClusterIsRenewed(t *testing.T) {
	absent, first, second := filepath.Join(t.TempDir(), "a", "config"), write(t, work), write(t, string(kubeconfig(ours(), "")))
	merge := func(paths ...string) string {
		return must(clientconfig.MergeKubeconfig(t.Context(), paths, kubeconfig(ours(), ""))).Path
	}
	same(t, "file", second, merge(absent, first, second))
	same(t, "the other file", work, read(first))
	same(t, "file", first, merge(absent, first))
	same(t, "file", absent, merge(absent))
	_, err := clientconfig.MergeKubeconfig(t.Context(), []string{first, write(t, string(kubeconfig(theirs(), "")))}, kubeconfig(ours(), ""))
	same(t, "a namesake in a later file is refused", true, errors.Is(err, clientconfig.ErrNameTaken))
}

func TestMergesAtOnceLoseNothing(t *testing.T) {
	path := write(t, work)
	var group errgroup.Group
	for i := range 4 {
		group.Go(func() error {
			_, err := clientconfig.MergeKubeconfig(t.Context(), []string{path}, kubeconfig(ours(), fmt.Sprint("user", i)))
			return err
		})
	}
	same(t, "error", nil, group.Wait())
	same(t, "users", 5, len(must(clientcmd.LoadFromFile(path)).AuthInfos))
}

func TestAFileThatWouldBeHarmedIsLeftAlone(t *testing.T) {
	own := talos.TalosconfigOptions{Cluster: "lab", Endpoints: []string{"192.0.2.1"}}
	otherTalos := string(must(theirs().Talosconfig(own)))
	for _, test := range []struct {
		name, text, want string
		talos            bool
	}{
		{"another cluster of the name", string(kubeconfig(theirs(), "")), "the cluster lab, and it is not this cluster's", false},
		{"a user with a token", "users: [{name: admin@lab, user: {token: hunter2}}]", "the user admin@lab", false},
		{"a context for another cluster", "contexts: [{name: admin@lab, context: {cluster: work, user: admin@lab}}]", "the context admin@lab", false},
		{"an anchor", strings.Replace(string(kubeconfig(ours(), "")), "server: ", "server: &s ", 1), "anchor", false},
		{"broken YAML", "users: [hunter2", "not one valid config", false},
		{"two documents", work + "---\n" + work, "not one valid config", false},
		{"another kind of file", "kind: Cluster\n", "not one valid config", false},
		{"a talosconfig", otherTalos, "not one valid config", false},
		{"a secrets bundle", "cluster: {secret: hunter2}\ncerts: {}\n", "not one valid config", false},
		{"an encrypted kubeconfig", work + "sops: {mac: ENC}\n", "encrypted with SOPS", false},
		{"an encrypted talosconfig", "context: ENC\ncontexts: {work: {key: ENC}}\nsops: {mac: ENC}\n", "encrypted with SOPS", true},
		{"an empty kubeconfig", "kind: Config\ncontexts: null\n", "not one valid config", true},
		{"a kubeconfig", work, "not one valid config", true},
		{"another Talos cluster of the name", otherTalos, "the context lab, and it is not this cluster's", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			path := write(t, test.text)
			var err error
			if test.talos {
				_, err = clientconfig.MergeTalosconfig(t.Context(), path, must(ours().Talosconfig(own)))
			} else {
				_, err = clientconfig.MergeKubeconfig(t.Context(), []string{path}, kubeconfig(ours(), ""))
			}
			if got := fmt.Sprint(err); !strings.Contains(got, test.want) || strings.Contains(got, "hunter2") {
				t.Errorf("got %s, want %s", got, test.want)
			}
			same(t, "the file", test.text, read(path))
			same(t, "files", 1, len(must(os.ReadDir(filepath.Dir(path)))))
		})
	}
}

func TestATalosconfigIsMergedAndRenewedAndAllElseStays(t *testing.T) {
	const mine = "context: work\ncontexts:\n    # mine\n    work:\n        endpoints: [198.51.100.1]\n"
	path := write(t, mine)
	merge := func(roles []string, endpoints ...string) *talosconfig.Config {
		must(clientconfig.MergeTalosconfig(t.Context(), path, must(ours().Talosconfig(talos.TalosconfigOptions{
			Cluster: "lab", Endpoints: endpoints, Nodes: endpoints[:1], Roles: roles,
		}))))
		return must(talosconfig.FromString(read(path)))
	}
	first := merge(nil, "192.0.2.1", "192.0.2.2").Contexts["lab"]
	renewed := merge(nil, "192.0.2.2", "192.0.2.1").Contexts["lab"]
	same(t, "the nodes, and a new key", []any{first.Nodes, true}, []any{renewed.Nodes, renewed.Key != first.Key})
	same(t, "the nodes once one is gone", []string{"192.0.2.3"}, merge(nil, "192.0.2.3", "192.0.2.2").Contexts["lab"].Nodes)

	got := merge([]string{"reader", "os:etcd:backup"}, "192.0.2.3")
	same(t, "the file", []any{true, 3}, []any{strings.HasPrefix(read(path), mine), len(got.Contexts)})
	for name, want := range map[string][]string{"lab": {"os:admin"}, "etcd-backup+reader@lab": {"os:etcd:backup", "os:reader"}} {
		decode := base64.StdEncoding.DecodeString
		pair := must(tls.X509KeyPair(must(decode(got.Contexts[name].Crt)), must(decode(got.Contexts[name].Key))))
		same(t, "roles", want, slices.Sorted(slices.Values(pair.Leaf.Subject.Organization)))
	}
}
