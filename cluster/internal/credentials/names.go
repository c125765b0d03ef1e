package credentials

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/kubepve/kubepve/proxmox"
)

// tag is in the name of every role and user of a cluster. It keeps two clusters
// of one name apart, and marks the roles, which have no comment.
func (m *Manager) tag() string {
	sum := sha256.Sum256([]byte(m.ClusterID))
	return hex.EncodeToString(sum[:4])
}

func (m *Manager) role(credential string) string {
	const room = 32 // a user ID has at most 64 characters
	return fmt.Sprintf("kubepve-%s-%s-%s", m.ClusterName[:min(len(m.ClusterName), room)], m.tag(), credential)
}

func (m *Manager) ownsRole(name string) bool {
	return strings.HasPrefix(name, "kubepve-") && (strings.HasSuffix(name, "-"+m.tag()+"-csi") || strings.HasSuffix(name, "-"+m.tag()+"-ccm"))
}

func (m *Manager) user(credential string) string { return m.role(credential) + "@pve" }

// marker is the comment of the cluster's users and tokens.
func (m *Manager) marker() string { return "kubepve/v1 cluster=" + m.ClusterID }

var markerPattern = regexp.MustCompile(`(?:^|\s)kubepve/(v\d+) cluster=(\S+)`)

// marks reports whether a comment holds this cluster's marker.
func (m *Manager) marks(comment string) (bool, error) {
	found := markerPattern.FindStringSubmatch(comment)
	if found == nil || found[2] != m.ClusterID {
		return false, nil
	}
	if found[1] != "v1" {
		return false, fmt.Errorf("it is marked in format %s, by a newer kubepve: upgrade this one", found[1])
	}
	return true, nil
}

// newToken has a name of its own, so that the old token works until it is
// revoked, and two runs never want the same one.
func (m *Manager) newToken(credential string) proxmox.TokenInfo {
	// It is not privilege-separated: its user exists for it alone.
	return proxmox.TokenInfo{ID: m.user(credential) + "!t" + randomWord(), Comment: m.marker()}
}

func randomWord() string { return strings.ToLower(rand.Text()[:10]) }
