// Package clientconfig merges a new kubeconfig or talosconfig into the user's own file.
//
// It edits the YAML itself. kubectl's and talosctl's own types would drop
// comments, and any field that they do not know.
package clientconfig

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"time"
)

// ErrNameTaken is wrapped when an entry of the same name is not provably the same cluster's.
var ErrNameTaken = errors.New("it is not this cluster's, so nothing was changed")

// Result says what a merge did.
type Result struct {
	Path, Context string
	// Renewed is set if the file had the credentials already, and Current if their context is the one in use.
	Renewed, Current bool
	// Replaced lists the addresses that the entry had, if they were not the cluster's.
	Replaced []string
	Expires  time.Time
}

// certificate returns the first certificate in PEM, or nil.
func certificate(text []byte) *x509.Certificate {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil
	}
	cert, _ := x509.ParseCertificate(block.Bytes)
	return cert
}

// embedded is certificate for PEM in base64.
func embedded(text string) *x509.Certificate {
	data, _ := base64.StdEncoding.DecodeString(text)
	return certificate(data)
}

// sameAuthority goes by the key, which an authority keeps when its own certificate is renewed.
func sameAuthority(a, b *x509.Certificate) bool {
	return a != nil && b != nil && bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}
