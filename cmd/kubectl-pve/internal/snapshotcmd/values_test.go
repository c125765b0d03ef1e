package snapshotcmd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubepve/kubepve/internal/shell"
)

func TestValuesAreReadAsMeant(t *testing.T) {
	for _, c := range []struct {
		value      pflag.Value
		text, want string
	}{
		{new(percentValue), "12.5%", "12.5%"},
		{new(percentValue), "0", "0%"},
		{new(timeValue), "2026-01-31 14:30+02:00", "2026-01-31T14:30:00+02:00"},
		{new(timeValue), "2026-01-31", time.Date(2026, time.January, 31, 0, 0, 0, 0, time.Local).Format(time.RFC3339)},
	} {
		if err := c.value.Set(c.text); err != nil || c.value.String() != c.want {
			t.Errorf("%q is read as %q, %v; want %q", c.text, c.value, err, c.want)
		}
	}
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"NaN%", "1e400%", "100%", "0001-01-01T00:00:00Z", "2026-01-31 14:30"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var (
			share percentValue
			at    timeValue
		)
		// A zero would read as a flag that was not given.
		if at.Set(text) == nil && time.Time(at).IsZero() {
			t.Errorf("%q is the zero time", text)
		}
		if valid := share.Set(text) != nil || share >= 0 && share <= 1; !valid {
			t.Errorf("%q is the share %v", text, float64(share))
		}
	})
}

func TestTheServiceRunsACommandLineThatExists(t *testing.T) {
	dir := t.TempDir()
	got := execute(t, nil, strings.Fields("snapshot manifests systemd --quiesce --sudo -l a=b --exclude-namespace ci --host pve2=192.0.2.12 --ssh-user ops "+
		"--keep-last 1 --keep-daily 7 --keep-weekly 4 --keep-within 36h --keep-undo-within 2w --metrics-file /tmp/m.prom --out "+dir)...)
	mentions(t, got.stdout, "kubepve-snapshot.service", "kubepve-snapshot.timer")
	service, err := os.ReadFile(filepath.Join(dir, "kubepve-snapshot.service"))
	if err != nil {
		t.Fatal(err)
	}
	_, line, _ := strings.Cut(string(service), "ExecStart=/usr/local/bin/kubectl-pve snapshot create ")
	cmd := createCommand(shell.New(nil, nil, nil, os.LookupEnv))
	if err := cmd.ParseFlags(strings.Fields(line)); err != nil || cmd.Flags().NArg() > 0 || cmd.Flags().NFlag() != 16 {
		t.Errorf("%q parses as %d flags and the arguments %q: %v", line, cmd.Flags().NFlag(), cmd.Flags().Args(), err)
	}
}
