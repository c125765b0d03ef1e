package spec

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/kubepve/kubepve/internal/pveurl"
)

// The VM IDs that Proxmox accepts.
const (
	minVMID = 100
	maxVMID = 999_999_999
)

func (p *Proxmox) resolve(c *checker) {
	p.Connection.resolve(c)
	c.matches("spec.proxmox.isoStorage", p.ISOStorage, storageID)
	c.between("spec.proxmox.vmids.from", p.VMIDs.From, minVMID, maxVMID)
	c.between("spec.proxmox.vmids.to", p.VMIDs.To, max(p.VMIDs.From, minVMID), maxVMID)
}

func (p *Connection) resolve(c *checker) {
	seen := names{}
	for i, endpoint := range p.Endpoints {
		field := item("spec.proxmox.endpoints", i)
		var err error
		if p.Endpoints[i], err = pveurl.Normalize(endpoint); err != nil {
			c.fail(field, "%v", err)
		}
		c.unique(seen, field, p.Endpoints[i])
	}
	p.resolveAddonEndpoint(c)
	c.matches("spec.proxmox.region", p.Region, labelValue)
	switch {
	case p.Insecure && p.CAFile != "":
		c.warn("spec.proxmox.insecure", "caFile is not used while the certificate check is off; remove insecure")
	case p.Insecure:
		c.warn("spec.proxmox.insecure", "the API's certificate is not checked, so anyone on the path can read the tokens; set caFile instead")
	}
}

func (p *Connection) resolveAddonEndpoint(c *checker) {
	if p.AddonEndpoint != "" {
		var err error
		if p.AddonEndpoint, err = pveurl.Normalize(p.AddonEndpoint); err != nil {
			c.fail("spec.proxmox.addonEndpoint", "%v", err)
		}
		return
	}
	if len(p.Endpoints) == 0 {
		return
	}
	// The driver's pods get Ready without Proxmox, so nothing else would tell.
	if u, err := url.Parse(p.Endpoints[0]); err == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, u.Hostname()) {
		c.warn("spec.proxmox.endpoints", "the add-ons' pods cannot reach Proxmox at %s, so no claim would get a volume; set addonEndpoint", u.Host)
	}
}

func (s *Secrets) resolve(c *checker, cluster string) {
	if s.Age == nil {
		s.File = cmp.Or(s.File, cluster+".secrets.yaml")
		return
	}
	s.File = cmp.Or(s.File, cluster+".secrets.yaml.age")
	for i, recipient := range s.Age.Recipients {
		// The text is not repeated, as it may be the private key.
		if !strings.HasPrefix(recipient, "age1") {
			c.fail(item("spec.secrets.age.recipients", i), "want a public key that begins with age1")
		}
	}
}

func (t DriverToken) check(c *checker) {
	if countTrue(t.Create, !t.Value.IsZero(), t.ExistingSecret != "") > 1 {
		c.fail("spec.driverToken", "set only one of create, value and existingSecret")
	}
	c.matches("spec.driverToken.existingSecret", t.ExistingSecret, dnsName)
}

func countTrue(conditions ...bool) int {
	n := 0
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}
