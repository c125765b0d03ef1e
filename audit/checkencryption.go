package audit

import (
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubepve/kubepve/csi"
)

func checkPassphrases(e *examination) {
	for i := range e.classes {
		ref, encrypted := csi.Encrypted(&e.classes[i])
		if !encrypted {
			continue
		}
		f := Finding{
			Severity: Error, Subject: e.classes[i].Name, Summary: "the class is encrypted, but its passphrase is not there, so no volume of it can be mounted",
			Evidence: []string{fmt.Sprintf("Secret %s has no key %s", ref, csi.PassphraseKey), "volumes that exist open only with the passphrase that they were made with"},
			Mend:     e.commands.Kubectl("edit", "secret", "-n", ref.Namespace, ref.Name),
		}
		if r := e.setup.passphrases[ref]; apierrors.IsNotFound(r.err) {
			f.Evidence[0] = fmt.Sprintf("Secret %s does not exist", ref)
			f.Mend = e.commands.Kubectl("create", "secret", "generic", "-n", ref.Namespace, ref.Name, "--from-file", csi.PassphraseKey+"=FILE")
		} else if e.blind(r.err) || r.value {
			continue
		}
		e.found(f)
	}
}

func checkPluginMemory(e *examination) {
	if len(e.setup.passphrases) == 0 {
		return
	}
	plugins := e.nodePlugins()
	if len(plugins) == 0 {
		e.blind(errors.New("no pod of the driver's node plugin was found"))
	}
	i := slices.IndexFunc(plugins, func(p program) bool {
		limit := p.container.Resources.Limits.Memory()
		return !limit.IsZero() && limit.Cmp(resource.MustParse(csi.EncryptedNodeMemoryLimit)) < 0
	})
	if i < 0 {
		return
	}
	pod, container := plugins[i].pod, plugins[i].container
	name := pod.Name
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		name = owner.Name
	}
	e.found(Finding{
		Severity: Warning, Subject: pod.Namespace + "/" + name, Summary: "the node plugin would be killed while it unlocks an encrypted volume",
		Evidence: []string{fmt.Sprintf("its memory is limited to %s, and unlocking LUKS2 takes about 1 GiB", container.Resources.Limits.Memory())},
		Mend: e.commands.Kubectl("set", "resources", "daemonset", "-n", pod.Namespace, name, "-c", container.Name,
			"--requests", "memory="+csi.EncryptedNodeMemoryRequest, "--limits", "memory="+csi.EncryptedNodeMemoryLimit),
	})
}
