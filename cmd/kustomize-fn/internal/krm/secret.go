package krm

import (
	"encoding/base64"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubepve/kubepve/cluster/addons"
	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/internal/pvetoken"
)

// tokenSecret returns the Secret with an add-on's Proxmox token, if the file
// both names a token and asks for it to be written. Otherwise the token is not read.
func (f function) tokenSecret(file *config, a addons.Addon) []*unstructured.Unstructured {
	if !file.function.WriteSecrets || a.Credential == nil || a.Credential.Token.IsZero() {
		return nil
	}
	files, err := f.secretData(*a.Credential)
	if err != nil {
		file.failWith("spec.driverToken.value", err)
		return nil
	}
	data := fields{}
	for name, content := range files {
		data[name] = base64.StdEncoding.EncodeToString(content)
	}
	secret := newObject("v1", "Secret", a.Credential.Namespace, a.Credential.Secret, fields{"type": "Opaque", "data": data})
	secret.SetLabels(map[string]string{addons.LabelCredential: a.Credential.Name})
	return []*unstructured.Unstructured{secret}
}

func (f function) secretData(credential addons.Credential) (map[string][]byte, error) {
	text, err := credential.Token.Resolve(f.lookup)
	if err != nil {
		return nil, err
	}
	id, secret, err := pvetoken.Split(text)
	if err != nil {
		return nil, err
	}
	return credential.SecretData(id, csi.Secret(secret))
}

// holdsSecret is false for a Secret that the cluster fills, such as a ServiceAccount's token.
func holdsSecret(object *unstructured.Unstructured) bool {
	data, _ := object.Object["data"].(fields)
	text, _ := object.Object["stringData"].(fields)
	return object.GetAPIVersion() == "v1" && object.GetKind() == "Secret" && len(data)+len(text) > 0
}
