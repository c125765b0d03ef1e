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
func tag(clusterID string) string {
	sum := sha256.Sum256([]byte(clusterID))
	return hex.EncodeToString(sum[:4])
}

// ShortName is as much of a cluster's name as fits in a user ID, of 64 characters.
func ShortName(cluster string) string { return cluster[:min(len(cluster), 32)] }

func (m *Manager) role(credential string) string {
	return fmt.Sprintf("kubepve-%s-%s-%s", ShortName(m.ClusterName), tag(m.ClusterID), credential)
}

var driverToken = regexp.MustCompile(`^kubepve-(.+)-([0-9a-f]{8})-csi@pve!`)

// MadeFor returns the [ShortName] of the cluster that a driver's token was made
// for, and whether it has the given ID. The name is empty for the user's own token.
func MadeFor(tokenID, clusterID string) (name string, hasID bool) {
	found := driverToken.FindStringSubmatch(tokenID)
	if found == nil {
		return "", false
	}
	return found[1], found[2] == tag(clusterID)
}

func (m *Manager) ownsRole(name string) bool {
	return strings.HasPrefix(name, "kubepve-") && (strings.HasSuffix(name, "-"+tag(m.ClusterID)+"-csi") || strings.HasSuffix(name, "-"+tag(m.ClusterID)+"-ccm"))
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
