package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// expectAlone checks a file, and that no draft is left beside it.
func expectAlone(t *testing.T, path, want string, mode fs.FileMode) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("the file holds %q, %v; want %q", got, err, want)
	}
	if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode() != mode {
		t.Errorf("its mode is %v, want %v", info.Mode(), mode)
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("its directory holds %v", entries)
	}
}

func TestCreateLosesToAFileThatAppearsWhileItWrites(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "file")
	err := Create(path, func(w io.Writer) error {
		return errors.Join(Bytes([]byte("slow"))(w), Create(path, Bytes([]byte("quick"))))
	})
	if !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	expectAlone(t, path, "quick", 0o600)
}

func TestReplaceKeepsTheOldFileUntilTheNewIsWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := errors.Join(Replace(path, Bytes([]byte("first"))), Replace(path, Bytes([]byte("second")))); err != nil {
		t.Fatal(err)
	}
	err := Replace(path, func(w io.Writer) error { return errors.Join(Bytes([]byte("thi"))(w), io.ErrUnexpectedEOF) })
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	expectAlone(t, path, "second", 0o644)
}

func TestNothingIsReplacedWithoutHardLinksEither(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	create := func(text string) error {
		return publish(path, 0o700, Bytes([]byte(text)), func(draft string) error { return reserveAndRename(draft, path) })
	}
	if first, second := create("first"), create("second"); first != nil || !errors.Is(second, fs.ErrExist) {
		t.Errorf("got %v, and then %v", first, second)
	}
	expectAlone(t, path, "first", 0o600)
}
