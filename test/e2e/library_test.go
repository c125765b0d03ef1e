package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubepve/kubepve/test/tools"
)

func TestThePlacerExample(t *testing.T) {
	t.Parallel()
	contains(t, newUser(t).run(t, "placer"), "db-1 on pve2\ndb-2 on pve1\n", "With 7 web servers, no placement exists", "there is a plan with")
}

// A replace directive in our go.mod, or an internal type in a signature, would break this.
func TestAModuleOutsideTheCheckoutBuilds(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env = os.Environ()
	u.write(t, "go.mod", fmt.Sprintf("module outside\n\ngo 1.26.8\n\nrequire github.com/kubepve/kubepve v0.0.0\n\nreplace github.com/kubepve/kubepve => %q\n", tools.Checkout()))
	for _, name := range []string{"placer", "cluster", "migration"} {
		check(t, os.CopyFS(filepath.Join(u.dir, name), os.DirFS(filepath.Join(tools.Checkout(), "examples", name))))
	}
	u.run(t, fmt.Sprintf("cp %q . && go build -mod=mod -buildvcs=false %s ./...", filepath.Join(tools.Checkout(), "go.sum"), raceFlag()))
}
