package spec

import (
	"cmp"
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
	c.matches("spec.proxmox.region", p.Region, labelValue)
	switch {
	case p.Insecure && p.CAFile != "":
		c.warn("spec.proxmox.insecure", "caFile is not used while the certificate check is off; remove insecure")
	case p.Insecure:
		c.warn("spec.proxmox.insecure", "the API's certificate is not checked, so anyone on the path can read the tokens; set caFile instead")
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
