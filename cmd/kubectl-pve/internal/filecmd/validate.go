package filecmd

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/kubepve/kubepve/cluster"
	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/cmd/kubectl-pve/internal/placecmd/placefile"
	"github.com/kubepve/kubepve/internal/shell"
	"github.com/kubepve/kubepve/internal/words"
	"github.com/kubepve/kubepve/internal/yamlfile"
)

// verdict is the result of validate.
type verdict struct {
	Valid     bool           `json:"valid"`
	Documents []document     `json:"documents,omitempty"`
	Problems  []spec.Problem `json:"problems,omitempty"`
	Warnings  []string       `json:"warnings,omitempty"`
}

// document is one that was found valid.
type document struct {
	Kind    string `json:"kind"`
	Name    string `json:"name,omitempty"`
	Summary string `json:"summary"`
}

// input is a file to check.
type input struct {
	name   string
	data   []byte
	lookup spec.Lookup
}

func validateCommand(sh *shell.Shell) *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:     "validate -f FILE",
		GroupID: shell.GroupFiles,
		Short:   "Check a Cluster, ProxmoxCSI or Placement file, offline",
		Long: `Check a file and list every problem with its line. For a Cluster, also apply its
patches and check the machine configs as Talos would.

No network, token or other secret is needed, so this suits CI. A variable that is
not set gets a stand-in, and a SOPS file without its key gets a warning. What only
Proxmox can tell, such as whether a storage exists or the VMs fit, is checked by plan.`,
		Example: `  kubectl pve validate -f cluster.yaml

  # For an editor or a CI annotation
  kubectl pve validate -f cluster.yaml -o json`,
		Args: cobra.NoArgs,
	}
	shell.AddFileFlag(cmd, &path)
	output := shell.AddOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		in, err := read(sh, path)
		if err != nil {
			return err
		}
		in.lookup.SOPS = spec.SOPSProgram(cmd.Context())
		return in.validate().print(sh, output, in.name)
	}
	return cmd
}

func read(sh *shell.Shell, path string) (input, error) {
	r, name, err := sh.Open(path)
	if err != nil {
		return input{}, err
	}
	defer r.Close()
	data, err := yamlfile.ReadAll(r)
	return input{name: name, data: data, lookup: spec.Lookup{Dir: filepath.Dir(path), Env: sh.LookupEnv}}, err
}

func (in input) validate() *verdict {
	checks := map[string]func(*verdict) (document, error){
		spec.KindCluster: in.cluster, spec.KindProxmoxCSI: in.proxmoxCSI, placefile.Kind: in.placement,
	}
	v := &verdict{}
	docs, err := yamlfile.Read(in.name, in.data)
	if err == nil {
		docs, err = yamlfile.Select(in.name, docs, spec.KindCluster, spec.KindProxmoxCSI, placefile.Kind)
	}
	v.refuse(in.name, err)
	for _, doc := range docs {
		// Each check finds its own document, and refuses a second of its kind.
		if check := checks[doc.Kind]; check != nil {
			delete(checks, doc.Kind)
			if valid, err := check(v); err != nil {
				v.refuse(in.name, err)
			} else {
				v.Documents = append(v.Documents, valid)
			}
		}
	}
	v.Valid = len(v.Problems) == 0
	return v
}

func (in input) cluster(v *verdict) (document, error) {
	file, err := spec.ParseCluster(in.name, in.data)
	if err != nil {
		return document{}, err
	}
	resolved, err := file.Resolve()
	if err != nil {
		return document{}, err
	}
	c, err := cluster.New(file, cluster.Options{Lookup: in.lookup})
	if err != nil {
		return document{}, err
	}
	warnings, err := c.Validate()
	v.Warnings = append(v.Warnings, warnings...)
	controlPlanes := len(resolved.ControlPlanes())
	return document{spec.KindCluster, resolved.Name, fmt.Sprintf("%s and %s, Talos %s, Kubernetes %s",
		words.Count(controlPlanes, "control plane"), words.Count(len(resolved.Nodes)-controlPlanes, "worker"),
		resolved.Talos.Version.Bare(), resolved.Kubernetes.Version.Bare())}, err
}

func (in input) proxmoxCSI(v *verdict) (document, error) {
	file, err := spec.ParseProxmoxCSI(in.name, in.data)
	if err != nil {
		return document{}, err
	}
	resolved, err := file.Resolve()
	if err != nil {
		return document{}, err
	}
	set, err := addons.ForProxmoxCSI(resolved, addons.Options{Lookup: in.lookup})
	for _, warning := range resolved.Warnings() {
		v.Warnings = append(v.Warnings, warning.Error())
	}
	v.Warnings = append(v.Warnings, set.Warnings...)
	return document{spec.KindProxmoxCSI, resolved.Name, words.Count(len(resolved.StorageClasses), "StorageClass") + " in the region " + resolved.Proxmox.Region}, err
}

func (in input) placement(*verdict) (document, error) {
	problem, err := placefile.Parse(in.name, in.data)
	return document{Kind: placefile.Kind, Summary: words.Count(len(problem.Groups), "group") + " for " + words.Count(len(problem.Hosts), "host")}, err
}

// refuse adds the problems that an error holds. A wrapped error stays whole,
// with what its wrapper says.
func (v *verdict) refuse(file string, err error) {
	switch err := err.(type) { //nolint:errorlint // see above
	case nil:
	case *spec.Error:
		v.Problems = append(v.Problems, err.Problems...)
	case spec.Problem:
		v.Problems = append(v.Problems, err)
	case *yamlfile.Error:
		for _, p := range err.Problems {
			v.Problems = append(v.Problems, spec.Problem(p))
		}
	default:
		parts := joined(err)
		for _, part := range parts {
			v.refuse(file, part)
		}
		if parts == nil {
			v.Problems = append(v.Problems, spec.Problem{File: file, Message: err.Error()})
		}
	}
}

// joined returns the parts of an error that says nothing beyond them, as one from errors.Join.
func joined(err error) []error {
	if list, ok := err.(interface{ Unwrap() []error }); ok && err.Error() == fmt.Sprint(errors.Join(list.Unwrap()...)) {
		return list.Unwrap()
	}
	return nil
}

func (v *verdict) print(sh *shell.Shell, output *shell.Output, file string) error {
	err := output.Print(sh.Out, v, func(w io.Writer) error {
		for _, warning := range v.Warnings {
			sh.Warn("%s", warning)
		}
		if !v.Valid {
			return &spec.Error{Problems: v.Problems}
		}
		for _, doc := range v.Documents {
			fmt.Fprintf(w, "%s holds a valid %s: %s\n", file, doc.Kind, doc.Summary)
		}
		return nil
	})
	if err == nil && !v.Valid {
		return shell.ExitError{Code: 1}
	}
	return err
}
