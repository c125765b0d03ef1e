package gitignore_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/internal/gitignore"
)

func TestGitSeesNoCredentialAndAllElse(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) }
	secret := []string{"lab.secrets.yaml", "#1 [a]*.yaml ", "!b"}
	err := errors.Join(
		write(".gitignore", "!*.yaml\r\nmine"),
		gitignore.Files(dir, secret...), gitignore.Files(dir, secret...), gitignore.Dir(filepath.Join(dir, "backups")),
	)
	for _, name := range append(secret, "mine", ".partial-1", "backups/a", "cluster.yaml", "lab.secrets.yaml.age") {
		err = errors.Join(err, write(name, ""))
	}
	if err != nil {
		t.Fatal(err)
	}
	git := func(args ...string) string {
		out, err := exec.Command("git", append([]string{"-C", dir}, args...)...).Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	git("init", "--quiet")
	if got := git("ls-files", "--others", "--exclude-per-directory=.gitignore"); got != ".gitignore\ncluster.yaml\nlab.secrets.yaml.age\n" {
		t.Errorf("git sees:\n%s", got)
	}
	if text, _ := os.ReadFile(filepath.Join(dir, ".gitignore")); strings.Count(string(text), secret[0]) != 1 {
		t.Errorf("a second call added lines:\n%s", text)
	}
	if !gitignore.InRepository(filepath.Join(dir, "backups")) {
		t.Error("a directory below the root is not in the repository")
	}
}
