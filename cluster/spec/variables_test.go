package spec_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/test/sopstest"
)

func fromFile(name, key string) spec.Variable {
	return spec.Variable{SecretSource: spec.SecretSource{File: name}, Key: key}
}

func TestAVariableIsTheTextThatWasWritten(t *testing.T) {
	lookup := lookupWith(t, map[string]string{
		"word": "\uFEFF a b \r\n", "env.yaml": "PIN: 010\nVERSION: 1.30\nLIST: [hunter2]\nNONE:\n", "env": "A=hunter2\n",
	}, map[string]string{"PADDED": " a\n", "EMPTY": ""})
	for _, test := range []struct {
		variable spec.Variable
		want     string
		unset    bool
	}{
		{spec.Variable{SecretSource: spec.SecretSource{Env: "PADDED"}}, `" a\n" <nil>`, false},
		{spec.Variable{SecretSource: spec.SecretSource{Env: "EMPTY"}}, "EMPTY is not set", true},
		{fromFile("word", ""), `"a b" <nil>`, false},
		{fromFile("absent", ""), "absent", true},
		{fromFile("env.yaml", "PIN"), `"010" <nil>`, false},
		{fromFile("env.yaml", "VERSION"), `"1.30" <nil>`, false},
		{fromFile("env.yaml", "LIST"), "must hold text", false},
		{fromFile("env.yaml", "NONE"), "must hold text", false},
		{fromFile("env.yaml", "OTHER"), "has no key OTHER", false},
		{fromFile("env", "A"), "as in A: VALUE; see line 1", false},
	} {
		value, err := test.variable.Resolve(lookup)
		if got := fmt.Sprintf("%q %v", value, err); !strings.Contains(got, test.want) || strings.Contains(got, "hunter2") || spec.IsUnavailable(err) != test.unset {
			t.Errorf("%+v: got %s, want %s", test.variable, got, test.want)
		}
	}
}

func TestEachFormatOfSOPSIsDecryptedWhateverItsFileIsCalled(t *testing.T) {
	lookup, key := lookupWith(t, nil, nil), sopstest.Recipient(t)
	lookup.SOPS = spec.SOPSProgram(t.Context())
	for name, text := range map[string]string{
		"a.yaml": "a: b\n---\nc: d\n", "a.json": "{\n\t\"a\": \"b\"\n}\n", "a.env": "A=b\n", "a.ini": "[a]\nb = c\n", "a.txt": "- op: add\n",
	} {
		sopstest.Write(t, key, lookup.Path(name), text)
		sealed := lookup.Ciphertext(name)
		// As git checks it out on Windows.
		if err := os.WriteFile(lookup.Path(name+".enc"), []byte(strings.ReplaceAll(string(sealed), "\n", "\r\n")), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := lookup.Read(name + ".enc"); string(got) != text || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestASOPSFileThatDoesNotOpenSaysWhy(t *testing.T) {
	lookup := lookupWith(t, nil, nil)
	lookup.SOPS = spec.SOPSProgram(t.Context())
	sopstest.Write(t, sopstest.Stranger(t), lookup.Path("theirs.yaml"), "a: b\n")
	sopstest.Write(t, sopstest.Recipient(t), lookup.Path("ours.yaml"), "a: b\n")
	ours := string(lookup.Ciphertext("ours.yaml"))
	cut, _, _ := strings.Cut(ours, "sops:")
	for name, text := range map[string]string{"edited.yaml": "password: hunter2\n" + ours, "cut.yaml": cut} {
		if err := os.WriteFile(lookup.Path(name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	fails := func(name, want string, unavailable bool) {
		t.Helper()
		_, err := lookup.Read(name)
		if got := fmt.Sprint(err); !strings.Contains(got, name+": ") || !strings.Contains(got, want) || strings.Contains(got, "hunter2") || spec.IsUnavailable(err) != unavailable {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	fails("theirs.yaml", "no key here opens it", true)
	fails("edited.yaml", "changed after SOPS encrypted it", false)
	fails("cut.yaml", "not the sops section", false)
	t.Setenv("PATH", t.TempDir())
	fails("ours.yaml", "sops is not on PATH", true)
}
