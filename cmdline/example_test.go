package cmdline_test

import (
	"fmt"

	"github.com/kubepve/kubepve/cmdline"
)

func ExampleBuilder() {
	commands := cmdline.Builder{
		KubectlFlags: []string{"--context=admin@lab"},
		PluginFlags:  map[string][]string{"restore": {"--context=admin@lab", "--ssh-key=/keys/it's mine"}},
	}
	fmt.Println(commands.Kubectl("describe", "pvc", "data-db-0", "-n", "shop"))
	fmt.Println(commands.Plugin("restore", "data-db-0", "-n", "shop", "--undo"))
	// Output:
	// kubectl describe pvc data-db-0 -n shop --context=admin@lab
	// kubectl pve restore data-db-0 -n shop --undo --context=admin@lab '--ssh-key=/keys/it'\''s mine'
}
