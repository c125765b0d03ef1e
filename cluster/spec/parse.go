package spec

import (
	"errors"

	"github.com/kubepve/kubepve/internal/yamlfile"
)

// File is the content of a file of either kind. Exactly one field is set.
type File struct {
	Cluster    *Cluster
	ProxmoxCSI *ProxmoxCSI
}

// Parse reads and validates a YAML or JSON file that holds one Cluster or one
// ProxmoxCSI, and passes over documents of other kinds. The name is used only
// in messages. The result is as written, without defaults. An error is an
// [*Error] that lists every problem.
func Parse(name string, data []byte) (*File, error) {
	return parse(name, data, KindCluster, KindProxmoxCSI)
}

// ParseCluster is [Parse] for a file that must hold a Cluster.
func ParseCluster(name string, data []byte) (*Cluster, error) {
	file, err := parse(name, data, KindCluster)
	if err != nil {
		return nil, err
	}
	return file.Cluster, nil
}

// ParseProxmoxCSI is [Parse] for a file that must hold a ProxmoxCSI.
func ParseProxmoxCSI(name string, data []byte) (*ProxmoxCSI, error) {
	file, err := parse(name, data, KindProxmoxCSI)
	if err != nil {
		return nil, err
	}
	return file.ProxmoxCSI, nil
}

func parse(name string, data []byte, kinds ...string) (*File, error) {
	doc, err := yamlfile.ReadKind(name, data, kinds...)
	if err != nil {
		return nil, newError(problemsIn(err))
	}

	// What was decoded is validated even if the rest was not, so that one
	// message lists the problems of both stages.
	var file File
	check := &checker{source: doc, asWritten: true}
	if doc.Kind == KindCluster {
		file.Cluster = &Cluster{source: doc}
		check.problems = problemsIn(doc.Decode(file.Cluster))
		file.Cluster.resolve(check)
	} else {
		file.ProxmoxCSI = &ProxmoxCSI{source: doc}
		check.problems = problemsIn(doc.Decode(file.ProxmoxCSI))
		file.ProxmoxCSI.resolve(check)
	}
	if err := newError(check.problems); err != nil {
		return nil, err
	}
	return &file, nil
}

func problemsIn(err error) []yamlfile.Problem {
	if list, ok := errors.AsType[*yamlfile.Error](err); ok {
		return list.Problems
	}
	return nil
}
