package spec_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kubepve/kubepve/cluster/spec"
)

func lookupWith(t *testing.T, files, env map[string]string) spec.Lookup {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return spec.Lookup{Dir: dir, Env: func(name string) (string, bool) {
		value, ok := env[name]
		return value, ok
	}}
}

func TestASecretIsTheSameHoweverItWasSaved(t *testing.T) {
	lookup := lookupWith(t,
		map[string]string{"unix": "abc\n", "notepad": "\uFEFFabc\r\n", "powershell": "\xFF\xFEa\x00b\x00c\x00\r\x00\n\x00"},
		map[string]string{"TOKEN": "abc\r"})
	for _, ref := range []spec.SecretSource{{File: "unix"}, {File: "notepad"}, {File: "powershell"}, {Env: "TOKEN"}, spec.Literal("abc")} {
		if got, err := ref.Resolve(lookup); got != "abc" || err != nil {
			t.Errorf("%v: got %q, %v", ref, got, err)
		}
	}
}

func TestAMissingSecretIsNamed(t *testing.T) {
	lookup := lookupWith(t, map[string]string{"blank": "\n"}, nil)
	for want, ref := range map[string]spec.SecretSource{
		"variable TOKEN is not set": {Env: "TOKEN"}, "absent": {File: "absent"}, "blank is empty": {File: "blank"}, "no secret is named": {},
	} {
		if _, err := ref.Resolve(lookup); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheProcessEnvironmentIsNeverRead(t *testing.T) {
	t.Setenv("TOKEN", "abc")
	if got, err := (spec.SecretSource{Env: "TOKEN"}).Resolve(spec.Lookup{}); err == nil {
		t.Errorf("got %q", got)
	}
}

func TestALiteralSecretSurvivesResolveAndNeverPrints(t *testing.T) {
	cluster, err := spec.ParseCluster("lab.yaml", []byte(clusterFile()))
	if err != nil {
		t.Fatal(err)
	}
	cluster.Spec.Proxmox.Token = spec.Literal("marker")
	r, err := cluster.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := r.Proxmox.Token.Resolve(spec.Lookup{}); got != "marker" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if text := fmt.Sprintf("%v %+v %#v", cluster, r, r) + toJSON(t, cluster) + toJSON(t, r); strings.Contains(text, "marker") {
		t.Error(text)
	}
}

func TestPathsStartAtTheFileOrAtHome(t *testing.T) {
	home := t.TempDir()
	lookup := lookupWith(t, nil, map[string]string{"HOME": home})
	wantEqual(t, filepath.Join(lookup.Dir, "a", "b"), lookup.Path("a/b"))
	wantEqual(t, filepath.Join(home, "b"), lookup.Path("~/b"))
	wantEqual(t, home, lookup.Path(home))
	wantEqual(t, "", lookup.Path(""))
}

func TestAPatchIsAMappingATextOrAFile(t *testing.T) {
	const want = "machine:\n    timeout: 86400000000000\n"
	lookup := lookupWith(t, map[string]string{"p.yaml": strings.ReplaceAll(want, "\n", "\r\n")}, nil)
	patches := resolve(t, talos(fmt.Sprintf(`patches: [{machine: {timeout: 86400000000000}}, %q, p.yaml, "@p.yaml"]`, want))).Nodes[0].Patches
	wantEqual(t, 4, len(patches))
	for _, patch := range patches {
		if got, err := patch.Read(lookup); string(got) != want || err != nil {
			t.Errorf("%s: got %q, %v", patch.Field, got, err)
		}
	}
}

func TestCiphertextAndHugeFilesAreRefusedWhereverTheyAreNamed(t *testing.T) {
	const sealed = "kind: Secret\ndata:\n  a: ENC[AES256_GCM,data:YQ==,iv:YQ==,tag:YQ==,type:str]\n"
	lookup := lookupWith(t, map[string]string{"SOPS": sealed, "8Mi": strings.Repeat("#\n", 4<<20+1)}, nil)
	for want, text := range map[string]string{"SOPS": sealed, "8Mi": strings.Repeat(" ", 8<<20+1)} {
		_, patch := spec.Patch{File: want}.Read(lookup)
		_, inline := spec.Manifest{Contents: text}.Read(lookup)
		_, manifest := spec.Manifest{File: want}.Read(lookup)
		_, secret := spec.SecretSource{File: want}.Resolve(lookup)
		_, cluster := spec.Parse("lab.yaml", []byte(text))
		for i, err := range []error{patch, inline, manifest, secret, cluster} {
			if err == nil || !strings.Contains(err.Error(), " "+want) {
				t.Errorf("reader %d: got %v, want %s", i, err, want)
			}
		}
	}
}

func TestALookupThatReadsOnceSeesNoEdit(t *testing.T) {
	env := map[string]string{"TOKEN": "before"}
	lookup := lookupWith(t, map[string]string{"a": "before"}, env)
	once := lookup.Once()
	read := func(l spec.Lookup) (got []string) {
		for _, source := range []spec.SecretSource{{File: "a"}, {File: "new"}, {Env: "TOKEN"}} {
			text, _ := source.Resolve(l)
			got = append(got, text)
		}
		return got
	}
	read(once)
	env["TOKEN"] = "after"
	for _, name := range []string{"a", "new"} {
		if err := os.WriteFile(lookup.Path(name), []byte("after"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantEqual(t, []string{"before", "", "before"}, read(once))
	wantEqual(t, []string{"after", "after", "after"}, read(lookup))
}

var durations = map[string]time.Duration{
	"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "14d": 336 * time.Hour, "1d12h": 36 * time.Hour, "10m": 10 * time.Minute,
	"30": -1, "-1s": -1, "1.5d": -1, "1w": 168 * time.Hour, "": -1, "999999d": -1, "99999999999999999999d": -1,
}

func TestDurationsNeedAUnitAndMayCountDays(t *testing.T) {
	for text, want := range durations {
		var got spec.Duration
		if err := got.UnmarshalText([]byte(text)); (err != nil) != (want < 0) || (err == nil && got.Std() != want) {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func FuzzDuration(f *testing.F) {
	for text := range durations {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second spec.Duration
		if first.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := second.UnmarshalText([]byte(first.String())); first < 0 || first != second || err != nil {
			t.Errorf("%q is %v, which reads back as %v, %v", text, first, second, err)
		}
	})
}
