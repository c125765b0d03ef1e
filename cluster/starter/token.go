package starter

import (
	"fmt"
	"path"
	"strings"

	"github.com/kubepve/kubepve/internal/rights"
)

const (
	operatorUser  = "kubepve@pve"
	operatorToken = "operator"
)

// Grant is a role that the operator's token holds at an ACL path and below it.
type Grant struct {
	Path       string   `json:"path"`
	Role       string   `json:"role"`
	Privileges []string `json:"privileges"`
	// Why completes "the token needs this to ...".
	Why string `json:"why"`
}

// OperatorGrants returns the least rights under which a cluster's whole life
// can be run, on Proxmox 8 or 9. Each rejects some privileges of the other.
func OperatorGrants(proxmoxMajor int) ([]Grant, error) {
	if proxmoxMajor != 8 && proxmoxMajor != 9 {
		return nil, fmt.Errorf("the privileges of Proxmox VE %d are not known; 8 and 9 are supported", proxmoxMajor)
	}
	var grants []Grant
	for _, g := range rights.Operator(proxmoxMajor) {
		role := "KubepveOperator"
		if g.Path != "/" {
			role += "-" + path.Base(g.Path)
		}
		grants = append(grants, Grant{Path: g.Path, Role: role, Privileges: g.Privileges, Why: g.Why})
	}
	return grants, nil
}

// TokenCommands returns a shell script, for root on a Proxmox host, that
// creates a user with [OperatorGrants] and prints a token of that user.
func TokenCommands(proxmoxMajor int) (string, error) {
	grants, err := OperatorGrants(proxmoxMajor)
	if err != nil {
		return "", err
	}
	var b strings.Builder
	fmt.Fprintf(&b, "# As root on a Proxmox VE %d host:\n", proxmoxMajor)
	fmt.Fprintf(&b, "pveum user add %s --comment 'kubepve operator'\n", operatorUser)
	for _, g := range grants {
		fmt.Fprintf(&b, "# To %s:\n", g.Why)
		fmt.Fprintf(&b, "pveum role add %s --privs '%s'\n", g.Role, strings.Join(g.Privileges, " "))
		fmt.Fprintf(&b, "pveum acl modify %s --users %s --roles %s\n", g.Path, operatorUser, g.Role)
	}
	// With privilege separation, a token has no rights until it gets ACLs of its own.
	fmt.Fprintf(&b, "pveum user token add %s %s --privsep 0\n", operatorUser, operatorToken)
	fmt.Fprintf(&b, "# The value is shown only once. Where you run kubectl pve:\n")
	fmt.Fprintf(&b, "#   export PROXMOX_VE_API_TOKEN='%s!%s=VALUE'\n", operatorUser, operatorToken)
	return b.String(), nil
}
