package krm_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestALongListIsWrittenAsKyamlWritesIt(t *testing.T) {
	t.Parallel()
	for name, item := range map[string]string{
		"comments":        "# above\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c%d # beside\n# below",
		"kept line ends":  "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c%d}\ndata:\n  text: |+\n    line\n\n",
		"the list's keys": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c%d}\nitems:\n- a\nfunctionConfig: {}",
		"JSON":            `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c%d"}}`,
	} {
		for _, count := range []int{1, 50, 51, 100, 120} {
			items := make([]string, count)
			for i := range items {
				items[i] = fmt.Sprintf(item, i)
			}
			input := resourceList(rules("{namespaces: [shop], storageClass: fast}"), items...)
			if diff := cmp.Diff(doNothing(t, input), call(t, input).stdout); diff != "" {
				t.Errorf("%d items with %s (-kyaml +ours):\n%s", count, name, diff)
			}
		}
	}
}
