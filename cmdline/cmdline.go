// Package cmdline writes the commands that kubepve prints for people to paste.
//
// A pasted command must run as it stands, and reach the cluster that it is
// about. Use this package to tell the others how that cluster is reached.
package cmdline

import (
	"regexp"
	"slices"
	"strings"
)

// Builder writes commands with the flags that reach one cluster. The zero
// Builder adds none, so its commands reach whichever cluster is current.
type Builder struct {
	// KubectlFlags go on each of kubectl's own commands, as in "--context=lab".
	KubectlFlags []string
	// OtherClusterFlags go in their place on a command that names another context.
	OtherClusterFlags []string
	// PluginFlags go on the "kubectl pve" command that is their key, such as
	// "restore" or "snapshot create". A command takes only flags that it uses.
	PluginFlags map[string][]string
}

// Kubectl returns one of kubectl's own commands.
func (b Builder) Kubectl(args ...string) string {
	return Join(slices.Concat([]string{"kubectl"}, args, b.KubectlFlags)...)
}

// Plugin returns a "kubectl pve" command. Its flags come last, since kubectl
// takes none before the name of a plugin.
func (b Builder) Plugin(command string, args ...string) string {
	return Join(slices.Concat([]string{"kubectl", "pve"}, strings.Fields(command), args, b.PluginFlags[command])...)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Join returns a command for any program, with its words quoted for a POSIX shell.
func Join(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
