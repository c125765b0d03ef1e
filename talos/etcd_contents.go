package talos

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
)

// ErrForeignSnapshot means that an etcd snapshot is of a cluster with other secrets.
var ErrForeignSnapshot = errors.New("the etcd snapshot is another cluster's")

// CheckEtcdSnapshot checks that the snapshot in a file is whole, and that it is
// of the cluster that has these secrets. Call it before wiping any node for
// [Client.EtcdRecover]. It returns the SHA-256 of the file.
func (s *Secrets) CheckEtcdSnapshot(path string) (sum [sha256.Size]byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return sum, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return sum, errors.Join(err, errors.New("an etcd snapshot must be a regular file"))
	}
	check, whole := newSnapshotCheck(), sha256.New()
	if _, err := io.Copy(io.MultiWriter(check, whole), file); err != nil {
		return sum, err
	}
	if err := check.verify(); err != nil {
		return sum, err
	}
	// The database is read from the file that was summed, whatever has its name by now.
	same := func(string, int, os.FileMode) (*os.File, error) { return file, nil }
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second, OpenFile: same})
	if err != nil {
		return sum, fmt.Errorf("%w: %w", ErrBadSnapshot, err)
	}
	defer db.Close()
	return [sha256.Size]byte(whole.Sum(nil)), db.View(s.findOwnObject)
}

// findOwnObject looks for either of two objects that every Talos cluster has.
// One is not enough, since a CA can be rotated and a token replaced.
func (s *Secrets) findOwnObject(tx *bbolt.Tx) error {
	revisions := tx.Bucket([]byte("key"))
	if revisions == nil {
		return ErrBadSnapshot
	}
	tokenID, _, _ := strings.Cut(s.bundle.Secrets.BootstrapToken, ".")
	ca := bytes.TrimSpace(s.bundle.Certs.K8s.Crt)
	cursor := revisions.Cursor()
	for revision, record := cursor.First(); revision != nil; revision, record = cursor.Next() {
		// A record is etcd's KeyValue message, whose first field is the key.
		_, _, tag := protowire.ConsumeTag(record)
		switch key, _ := protowire.ConsumeString(record[max(tag, 0):]); key {
		case "/registry/secrets/kube-system/bootstrap-token-" + tokenID:
			return nil
		case "/registry/configmaps/kube-system/kube-root-ca.crt":
			if bytes.Contains(record, ca) {
				return nil
			}
		}
	}
	return fmt.Errorf("%w: it holds neither the Kubernetes CA nor the bootstrap token of cluster %s", ErrForeignSnapshot, s.ClusterID())
}
