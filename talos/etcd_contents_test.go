package talos_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.etcd.io/bbolt"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kubepve/kubepve/talos"
)

// snapshotOf returns a snapshot as etcd writes one, with a record for each key.
func snapshotOf(t *testing.T, objects map[string]string) []byte {
	path := filepath.Join(t.TempDir(), "db")
	db := must(bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true}))
	check(t, db.Update(func(tx *bbolt.Tx) error {
		revisions := must(tx.CreateBucket([]byte("key")))
		for key, value := range objects {
			record := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), key)
			record = protowire.AppendString(protowire.AppendTag(record, 5, protowire.BytesType), value)
			check(t, revisions.Put(fmt.Append(nil, must(revisions.NextSequence())), record))
		}
		return nil
	}))
	check(t, db.Close())
	return withSum(must(os.ReadFile(path)))
}

func withSum(data []byte) []byte {
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func TestASnapshotIsKnownByWhatItHolds(t *testing.T) {
	var bundle secrets.Bundle
	check(t, yaml.Unmarshal(must(ours().Marshal()), &bundle))
	const rootCA, token = "/registry/configmaps/kube-system/kube-root-ca.crt", "/registry/secrets/kube-system/bootstrap-token-"
	ca := string(bundle.Certs.K8s.Crt)
	tokenID, _, _ := strings.Cut(bundle.Secrets.BootstrapToken, ".")
	own := snapshotOf(t, map[string]string{rootCA: ca})
	for name, c := range map[string]struct {
		file []byte
		want error
	}{
		"ours":                        {own, nil},
		"ours, before a new CA":       {snapshotOf(t, map[string]string{rootCA: "older", token + tokenID: "sealed"}), nil},
		"another's":                   {snapshotOf(t, map[string]string{rootCA: "theirs", token + "abcdef": "sealed"}), talos.ErrForeignSnapshot},
		"another's that knows our CA": {snapshotOf(t, map[string]string{rootCA: "theirs", "/registry/configmaps/argocd/clusters": ca}), talos.ErrForeignSnapshot},
		"an empty etcd":               {snapshotOf(t, nil), talos.ErrForeignSnapshot},
		"cut short":                   {own[:len(own)/2], talos.ErrBadSnapshot},
		"no database":                 {withSum([]byte(ca)), talos.ErrBadSnapshot},
		"an empty file":               {nil, talos.ErrBadSnapshot},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), ours().ClusterID()+".snapshot")
			check(t, os.WriteFile(path, c.file, 0o600))
			sum, err := ours().CheckEtcdSnapshot(path)
			if c.want != nil {
				fails(t, err, c.want)
				return
			}
			check(t, err)
			equal(t, "sum", sum, sha256.Sum256(c.file))
		})
	}
}
