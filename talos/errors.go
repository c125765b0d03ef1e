package talos

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The reasons for a [NodeError] that a caller can act on. Test for them with
// [errors.Is].
var (
	// ErrUnreachable means that the node did not answer, or stopped answering.
	// In the second case it may have carried out the request.
	ErrUnreachable = errors.New("the Talos API does not answer")
	// ErrMaintenance means that the node has no config yet.
	ErrMaintenance = errors.New("the node is in maintenance mode")
	// ErrConfigured means that the node already has a config of this cluster.
	ErrConfigured = errors.New("the node is already configured")
	// ErrForeign means that the node's certificate is not from these secrets.
	ErrForeign = errors.New("the node belongs to another cluster, or these are the wrong secrets")
	// ErrInvalidConfig is also what [NewConfig] and [ParseConfig] fail with.
	ErrInvalidConfig = errors.New("the machine config is not valid")
	// ErrUnknownKey comes with ErrInvalidConfig when a patch has a key that Talos does not know.
	ErrUnknownKey = errors.New("unknown keys")
	// ErrNeedsReboot means that a config cannot be applied with [ApplyNoReboot].
	ErrNeedsReboot = errors.New("the config cannot be applied without a reboot")
	// ErrBootstrapped means that the node already holds etcd data.
	ErrBootstrapped = errors.New("the node already has etcd data")
	// ErrEtcdUnsafe means that etcd could not spare the node.
	ErrEtcdUnsafe = errors.New("etcd cannot spare this member")
)

// NodeError is the failure of a [Client] call.
type NodeError struct {
	Node Node
	// Op is what was being done, such as "bootstrap".
	Op  string
	Err error
}

func (e *NodeError) Error() string { return fmt.Sprintf("%s: %s: %v", e.Node, e.Op, e.Err) }

// Unwrap returns the reason.
func (e *NodeError) Unwrap() error { return e.Err }

// WrongNodeError means that another machine answers at a node's address.
// Nothing was asked of it.
type WrongNodeError struct {
	// Want and Got are SMBIOS UUIDs.
	Want, Got string
}

func (e *WrongNodeError) Error() string {
	return fmt.Sprintf("another machine has this address (its UUID is %q, not %s): look for an address conflict or a stale lease", e.Got, e.Want)
}

// configError is why NewConfig failed.
type configError struct {
	hostname string
	err      error
}

func (e *configError) Error() string {
	return fmt.Sprintf("the machine config of %q is not valid: %s", e.hostname, strings.Join(problems(e.err), "; "))
}

func (e *configError) Unwrap() []error { return []error{ErrInvalidConfig, e.err} }

var problemCount = regexp.MustCompile(`(v1alpha1\.Config: )?\d+ errors? occurred:`)

// problems splits an error that lists several, one a line.
func problems(err error) []string {
	var list []string
	for line := range strings.Lines(problemCount.ReplaceAllString(err.Error(), "")) {
		if line = strings.TrimLeft(strings.TrimSpace(line), "* "); line != "" {
			list = append(list, line)
		}
	}
	return list
}

var quotedValue = regexp.MustCompile("(?s) `.*?`")

// withoutValues returns a decoder's error less the input that it quotes, which
// may be a secret under a misspelt key.
func withoutValues(err error) string {
	message, unknown, ok := strings.Cut(err.Error(), "unknown keys found during decoding:")
	if !ok {
		return strings.Join(problems(errors.New(quotedValue.ReplaceAllString(message, ""))), " ")
	}
	var paths []string
	byName, _ := settings([]byte(unknown)) // with none, the message still says what is wrong
	for _, c := range compareSettings(nil, byName) {
		paths = append(paths, c.Path)
	}
	return message + "unknown keys: " + strings.Join(slices.Compact(paths), ", ")
}
