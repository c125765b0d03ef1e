package krm

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/fn/framework"

	"github.com/kubepve/kubepve/cluster/spec"
	"github.com/kubepve/kubepve/csi"
)

// annotationSkip lists, with commas, the checks that a resource is excused from.
const annotationSkip = "kubepve.dev/skip-checks"

// A check's name is what annotationSkip takes, and the tag of its results.
type check string

const (
	checkAccessMode      check = "access-mode"
	checkSharedClaim     check = "shared-claim"
	checkEncryption      check = "encryption"
	checkAttachmentLimit check = "attachment-limit"
)

// find reports what a check found, unless the resource is excused from it.
func (s subject) find(name check, severity framework.Severity, field, format string, args ...any) {
	for skipped := range strings.SplitSeq(s.node.GetAnnotations(annotationSkip)[annotationSkip], ",") {
		if strings.TrimSpace(skipped) == string(name) {
			return
		}
	}
	s.add(severity, field, fmt.Sprintf(format, args...)+" ["+string(name)+"]").Tags = map[string]string{"check": string(name)}
}

// validate finds what the API server accepts and the driver then cannot do. It changes nothing.
func (b *build) validate() {
	const oneNode = "the Proxmox CSI driver attaches a disk to one node and cannot serve %s; use ReadWriteOnce, or shared storage such as NFS or CephFS"
	for _, c := range b.claims {
		if ours, _ := b.served(c); ours && sharedMode(c.Spec.AccessModes) != "" {
			c.find(checkAccessMode, framework.Error, fieldPath(c.path, "spec", "accessModes"), oneNode, sharedMode(c.Spec.AccessModes))
		}
	}
	for _, v := range b.volumes {
		if mode := sharedMode(v.read.Spec.AccessModes); mode != "" && v.read.Spec.CSI.Driver == csi.DriverName {
			v.find(checkAccessMode, framework.Error, "spec.accessModes", oneNode, mode)
		}
	}
	for _, w := range b.workloads {
		b.checkSharing(w)
	}
	for _, c := range b.classItems {
		if c.read.Provisioner == csi.DriverName {
			b.checkPassphrase(c)
			b.checkPassphrasePlace(c)
		}
	}
	for _, n := range b.nodes {
		if problem := attachmentLimitProblem(n.read.Metadata.Labels); problem != "" {
			n.find(checkAttachmentLimit, framework.Error, "metadata.labels."+csi.LabelAttachmentLimit, "%s", problem)
		}
	}
}

// checkSharing finds pods that may run on two nodes at once and need the same disk.
func (b *build) checkSharing(w *workload) {
	for _, volume := range w.spec.Template.Spec.Volumes {
		c, found := b.claimIndex.find("PersistentVolumeClaim", volume.Claim.Name, w.metadata)
		// A StatefulSet's template takes the place of the volume of its name.
		replaced := slices.ContainsFunc(w.spec.ClaimTemplates, func(t resource[claimSpec]) bool { return t.Metadata.Name == volume.Name })
		if !found || replaced || len(c.Spec.AccessModes) == 0 || sharedMode(c.Spec.AccessModes) != "" {
			continue
		}
		severity := framework.Error
		if ours, known := b.served(c); !known {
			severity = framework.Warning // some other driver may not mind
		} else if !ours {
			continue
		}
		if field, cause, remedy := w.overlap(); cause != "" {
			w.find(checkSharedClaim, severity, field, "%s the %s claim %s, which only one node can attach; %s",
				cause, c.Spec.AccessModes[0], c.Metadata.Name, remedy)
		}
	}
}

// overlap says why a workload may have two pods at once. The cause is empty if it cannot.
func (w *workload) overlap() (field, cause, remedy string) {
	const ownClaims = "run one, or give each its own claim with a StatefulSet's volumeClaimTemplates"
	replicas, parallel := count(w.spec.Replicas), count(w.spec.Parallelism)
	if w.spec.Completions != "" {
		parallel = min(parallel, count(w.spec.Completions))
	}
	switch {
	case w.kind == "DaemonSet":
		return fieldPath(w.path, "template", "spec", "volumes"), "the pods of all nodes would share", "give each its own with an ephemeral volume"
	case replicas > 1:
		return fieldPath(w.path, "replicas"), fmt.Sprintf("%d replicas would share", replicas), ownClaims
	case parallel > 1:
		return fieldPath(w.path, "parallelism"), fmt.Sprintf("%d pods would share", parallel), "run one at a time"
	case count(w.autoscaler.Spec.MaxReplicas) > 1:
		return fieldPath(w.path, "replicas"), fmt.Sprintf("HorizontalPodAutoscaler %s may have %s replicas share",
			w.autoscaler.Metadata.Name, w.autoscaler.Spec.MaxReplicas), ownClaims
	case w.kind == "Deployment" && replicas > 0 && surges(w.spec):
		return fieldPath(w.path, "strategy"), "a rollout starts the new pod while the old one holds", "set type: Recreate, or maxSurge: 0 with maxUnavailable: 1"
	}
	return "", "", ""
}

// count reads a number of pods. One that is left out, or is a placeholder, is 1.
func count(text string) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return 1
}

// surges counts any share above 0%, since Kubernetes rounds a surge up.
func surges(spec workloadSpec) bool {
	return cmp.Or(spec.Strategy.Type, "RollingUpdate") == "RollingUpdate" &&
		count(strings.TrimSuffix(spec.Strategy.RollingUpdate.MaxSurge, "%")) > 0
}

var (
	saysEncrypted = regexp.MustCompile(`(^|[-.])((en)?crypt(ed|ion)?|luks2?)($|[-.])`)
	saysPlain     = regexp.MustCompile(`(^|[-.])(no|non|not|un|without)[-.]((en)?crypt|luks)`)
)

// checkPassphrase finds a class that is meant to be encrypted and is not. The
// driver has no switch for it: without a Secret it writes plain text and says nothing.
func (b *build) checkPassphrase(c item[storageClass]) {
	name, parameters := c.read.Metadata.Name, c.read.Parameters
	lacks := func(names ...string) string {
		return strings.Join(slices.DeleteFunc(names, func(name string) bool { return parameters[name] != "" }), " and ")
	}
	stage := lacks(csi.ParamStageSecretName, csi.ParamStageSecretNamespace)
	expand := lacks(csi.ParamExpandSecretName, csi.ParamExpandSecretNamespace)
	expandSet := parameters[csi.ParamExpandSecretName]+parameters[csi.ParamExpandSecretNamespace] != ""

	var sign string
	switch {
	case stage == "" && expand != "" && expandSet:
		c.find(checkEncryption, framework.Error, "parameters", "half of a Secret's reference is missing, so no volume can be made; set %s", expand)
	case stage == "" && expand != "" && c.read.Expandable == "true":
		c.find(checkEncryption, framework.Warning, "parameters", "an encrypted volume cannot grow without its passphrase; set %s", expand)
	case stage == "":
	case slices.ContainsFunc(b.file.classes, func(own spec.StorageClass) bool {
		return own.Encrypted && slices.Contains(c.read.Metadata.names(), own.Name)
	}):
		sign = "the " + b.file.kind + " file says"
	case expandSet || parameters[csi.ParamStageSecretName]+parameters[csi.ParamStageSecretNamespace] != "",
		parameters["encrypted"] == "true", parameters["encryption"] == "true":
		sign = "its parameters say"
	case saysEncrypted.MatchString(name) && !saysPlain.MatchString(name):
		sign = "its name says"
	}
	if sign != "" {
		c.find(checkEncryption, framework.Error, "parameters", "%s that the class is encrypted, but it refers to no Secret with a passphrase; set %s", sign, stage)
	}
}

// checkPassphrasePlace finds a Secret that a kustomization's namespace field has
// moved. kustomize does not know that a class's parameters refer to it.
func (b *build) checkPassphrasePlace(c item[storageClass]) {
	name, namespace := c.read.Parameters[csi.ParamStageSecretName], c.read.Parameters[csi.ParamStageSecretNamespace]
	made := b.secrets[name]
	if namespace == "" || strings.Contains(namespace, "${") || len(made) == 0 || slices.Contains(made, namespace) || slices.Contains(made, "") {
		return
	}
	c.find(checkEncryption, framework.Warning, "parameters."+csi.ParamStageSecretNamespace,
		"the class reads Secret %s in %s, but the build makes it in %s; keep the generator out of a kustomization that sets namespace", name, namespace, made[0])
}

// attachmentLimitProblem returns what is wrong with the limit among a node's labels, if anything.
func attachmentLimitProblem(labels map[string]string) string {
	text, set := labels[csi.LabelAttachmentLimit]
	if limit, err := strconv.Atoi(text); !set || (err == nil && limit >= 1 && limit <= csi.LastSlot) {
		return ""
	}
	return fmt.Sprintf("the attachment limit is %q, but a VM has room for 1 to %d volumes", text, csi.LastSlot)
}
