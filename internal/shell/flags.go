package shell

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// Unused refuses those of the named flags that were given, since the command
// would ignore them. when completes "has no effect", as in "without --fix".
func Unused(cmd *cobra.Command, when string, names ...string) error {
	given := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !cmd.Flags().Changed(name) })
	switch len(given) {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("--%s has no effect %s", given[0], when)
	}
	return fmt.Errorf("--%s have no effect %s", strings.Join(given, ", --"), when)
}

var emptyFlag = regexp.MustCompile(`^(--?[\w-]+)=\s*$`)

// refuseEmpty stops at the trace of an unset variable. Read as "not given", it
// would choose the current cluster, the default namespace, or every claim.
func refuseEmpty(args []string) error {
	const hint = "is a variable unset? Nothing was changed"
	for i, arg := range args {
		switch flag := emptyFlag.FindStringSubmatch(arg); {
		case flag != nil:
			return fmt.Errorf("%s is empty; %s", flag[1], hint)
		case strings.TrimSpace(arg) != "":
		case i == 0:
			return fmt.Errorf("the command is empty; %s", hint)
		default:
			return fmt.Errorf("the argument after %s is empty; %s", args[i-1], hint)
		}
	}
	return nil
}
