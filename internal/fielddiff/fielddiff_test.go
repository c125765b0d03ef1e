package fielddiff_test

import (
	"fmt"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/kubepve/kubepve/internal/fielddiff"
)

func compare(t *testing.T, from, to string) string {
	t.Helper()
	var documents [2]map[string]any
	for i, text := range []string{from, to} {
		if err := yaml.Unmarshal([]byte(text), &documents[i]); err != nil {
			t.Fatal(err)
		}
	}
	var lines []string
	for _, c := range fielddiff.Compare(documents[0], documents[1]) {
		lines = append(lines, fmt.Sprintf("%s: %s > %s", c.Path, c.From, c.To))
	}
	return strings.Join(lines, "; ")
}

func TestEachDifferenceIsShownOnce(t *testing.T) {
	for _, c := range [][3]string{
		{"{a: {b: 1, c: [x]}}", "{a: {c: [x], b: 1.0}}", ""},
		{"{a: 1, b: true}", `{a: "1", b: "true"}`, `a: 1 > "1"; b: true > "true"`},
		{"{a: [x, y]}", `{a: ["x, y"]}`, `a: [x, y] > ["x, y"]`},
		{"{a: x}", "{a: {b: x}}", "a: x > ; a.b:  > x"},
		{"{}", `{a: null, b: [], c: ""}`, `a:  > null; b:  > []; c:  > ""`},
		{"{}", "{labels: {example.com/a: b}}", "labels[example.com/a]:  > b"},
		{"{l: [{name: b, v: 1}]}", "{l: [{name: a, v: 2}, {name: b, v: 1}]}", "l[a].v:  > 2"},
		{"{l: [{name: a}]}", "{l: [{name: a}, {name: b, emptyDir: {}}]}", "l[b].name:  > b"},
		{"{l: [{name: a}, {name: b}]}", "{l: [{name: b}, {name: a}]}", "l: [a, b] > [b, a]"},
		{"{l: [{name: a, v: 1}, {name: a, v: 2}]}", "{l: [{name: a, v: 1}, {name: a, v: 3}]}", "l[1].v: 2 > 3"},
		{"{l: [{name: a}, {name: a}]}", "{l: [{name: b}, {name: b}]}", "l[0].name: a > b; l[1].name: a > b"},
		{`{a: "x\ny"}`, `{a: "x\nz"}`, "a: (3 bytes) > (3 bytes)"},
	} {
		if got := compare(t, c[0], c[1]); got != c[2] {
			t.Errorf("%s to %s: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestASecretIsToldByItsNameOrItsLook(t *testing.T) {
	for _, secret := range []string{
		"{token_id: X}", "{secretKey: X}", "{keys: [X]}", "{psk: X}", "{credentials: {user: X}}", "{auth: {username: X}}",
		"{env: {DB_NAME: X}}", "{extraEnvs: [{name: A, value: X}]}", "{environment: [A=X]}", "{extraManifestHeaders: {Api: X}}",
		"{extraArgs: [--login, X]}", "{extraArgs: {oidc-client-secret: X}}", "{command: X}", "{files: [{path: /a, content: X}]}",
		"{params: [{name: password, value: X}]}", "{params: [{name: password, value: X}, {name: password}]}",
		`{url: "https://a:X@example.com"}`, `{url: "https://example.com?a=X"}`, "{note: token=X}", `{config: "a: X\nb: c"}`,
	} {
		if got := compare(t, "{}", secret); got == "" || strings.Contains(got, "X") {
			t.Errorf("%s: got %q", secret, got)
		}
	}
	for _, plain := range []string{
		"{secretName: X}", "{existingConfigSecret: X}", "{secretRef: {name: X, namespace: X}}", "{tolerations: [{key: X}]}",
		"{registerWithTaints: [{key: X}]}", "{extraArgs: {v: X}}", "{extraKernelArgs: [X]}", "{automountServiceAccountToken: true}",
	} {
		if got := compare(t, "{}", plain); got == "" || strings.Contains(got, fielddiff.Hidden) {
			t.Errorf("%s: got %q", plain, got)
		}
	}
}
