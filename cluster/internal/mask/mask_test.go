package mask_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/mask"
)

func TestASecretIsHiddenInEachSpelling(t *testing.T) {
	long := strings.Repeat("0123456789", 20)
	m := mask.New([]string{`a"b<c>`, "first line\nsecond line", "42", long, "", "\xff"})
	for text, want := range map[string]string{
		`bad: a"b<c>`: "bad: (hidden)", `"a\"b<c>"`: `"(hidden)"`, `"a\"b\u003cc\u003e"`: `"(hidden)"`,
		"near second line": "near (hidden)", "42 of 1420": "(hidden) of 1420", long: "(hidden)", long[:32] + "…": "(hidden)…",
	} {
		if got := m.Text(text); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	if err := m.Error(fmt.Errorf("42: %w", fs.ErrExist)); err.Error() != "(hidden): file already exists" || !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	if printed := fmt.Sprintf("%+v %#v", m, m); strings.Contains(printed, "first") {
		t.Error(printed)
	}
}

func TestWhatASecretReplacesIsHiddenToo(t *testing.T) {
	steps := []change.Step{{Fields: []change.Field{
		{Path: "machine.nodeLabels.site", From: "the-old-one", To: "at-the-new-one"},
		{Path: "machine.registries.mirrors[the-new-one].skipFallback", To: "true"},
		{Path: "machine.registries.mirrors[the-old-one].skipFallback", From: "true"},
		{Path: "machine.sysctls.a", From: "1"},
	}}}
	mask.New([]string{"the-new-one"}).Steps(steps)
	if diff := cmp.Diff([]change.Field{
		{Path: "machine.nodeLabels.site", From: "(hidden)", To: "(hidden)"},
		{Path: "machine.registries.mirrors[(hidden)].skipFallback", To: "true"},
		{Path: "machine.registries.mirrors[(hidden)]", From: "(hidden)"},
		{Path: "machine.sysctls.a", From: "1"},
	}, steps[0].Fields); diff != "" {
		t.Error(diff)
	}
}
