package snapshotcmd

import (
	"bytes"
	"maps"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/test/sandbox"
)

var rig = sandbox.Shared{Options: sandbox.Options{Hosts: 2}, Existing: sandbox.ExistingOptions{Nodes: 2}}

func TestMain(m *testing.M) {
	defer rig.Close()
	m.Run()
}

// user types commands in one namespace of the shared cluster.
type user struct {
	*testing.T
	*sandbox.Cluster
	namespace string
	env       map[string]string
}

func newUser(t *testing.T) *user {
	u := &user{T: t, Cluster: rig.Get(t), env: map[string]string{}}
	u.namespace = u.Namespace(t)
	for _, variable := range u.Sandbox.Env() {
		name, value, _ := strings.Cut(variable, "=")
		u.env[name] = value
	}
	u.env["KUBECONFIG"] = u.Kubeconfig
	return u
}

// with returns the user with other variables. An empty one is unset.
func (u user) with(env map[string]string) *user {
	u.env = maps.Clone(u.env)
	maps.Copy(u.env, env)
	return &u
}

type outcome struct {
	code           int
	stdout, stderr string
}

// try runs a command line, in which $NS is the namespace.
func (u *user) try(line string) outcome {
	return execute(u.T, u.env, strings.Fields(strings.ReplaceAll(line, "$NS", u.namespace))...)
}

// withoutZeros keeps an exported image small.
type withoutZeros struct{ *bytes.Buffer }

func (w withoutZeros) Write(p []byte) (int, error) {
	text, _, _ := bytes.Cut(p, []byte{0})
	w.Buffer.Write(text)
	return len(p), nil
}

func execute(t *testing.T, env map[string]string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	sh := shell.New(strings.NewReader(""), withoutZeros{&stdout}, &stderr, func(name string) (string, bool) { return env[name], env[name] != "" })
	code := shell.Execute(t.Context(), sh, shell.Root(sh, Commands(sh)...), args)
	t.Logf("$ kubectl pve %s\n%s%s", strings.Join(args, " "), &stderr, &stdout)
	return outcome{code, stdout.String(), stderr.String()}
}

// run expects success, and each of wants on stdout.
func (u *user) run(line string, wants ...string) outcome {
	u.Helper()
	got := u.try(line)
	if got.code != 0 {
		u.Fatalf("%q exited with %d", line, got.code)
	}
	mentions(u.T, got.stdout, wants...)
	return got
}

// refused expects failure, and each of wants on stderr.
func (u *user) refused(line string, wants ...string) {
	u.Helper()
	got := u.try(line)
	if got.code != 1 {
		u.Fatalf("%q exited with %d, want 1", line, got.code)
	}
	mentions(u.T, got.stderr, wants...)
}

func mentions(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func (u *user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// start runs a workload whose volumes begin with "good".
func (u *user) start(w sandbox.Workload) {
	u.Helper()
	w.Namespace = u.namespace
	claims, err := u.Cluster.Run(u.Context(), w)
	u.must(err)
	for _, claim := range claims {
		u.write(claim, "good")
	}
}

func (u *user) write(claim, text string) {
	u.Helper()
	u.must(u.Write(u.Context(), u.namespace, claim, []byte(text)))
}

func (u *user) holds(claim, want string) {
	u.Helper()
	got, err := u.Read(u.Context(), u.namespace, claim, len(want))
	u.must(err)
	if string(got) != want {
		u.Fatalf("%s holds %q, want %q", claim, got, want)
	}
}
