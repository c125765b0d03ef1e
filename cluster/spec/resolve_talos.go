package spec

import (
	"cmp"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// guestAgent is the extension through which Proxmox learns a node's addresses.
const guestAgent = "siderolabs/qemu-guest-agent"

const defaultAPIPort = 6443

var (
	supportedTalos = []string{"1.11", "1.12", "1.13", "1.14"}

	extensionName = newSyntax(`[a-z0-9][a-z0-9.-]*/[a-z0-9][a-z0-9._-]*`, 128, "an extension's full name, such as siderolabs/tailscale")
	schematicID   = newSyntax(`[0-9a-f]{64}`, 64, "a schematic ID of 64 hexadecimal digits")
	isoVolume     = newSyntax(`[A-Za-z][\w.-]*:iso/[^/,;\s]+\.(?i:iso|img)`, 256, "a Proxmox volume such as local:iso/talos.iso")
	imageName     = newSyntax(`([\w.-]+(:\d+)?/)([\w.-]+/)*[\w.-]+`, 256, "an image without a tag, to which the Talos version is added")
	diskDevice    = newSyntax(`/dev/\S+`, 256, "a device such as /dev/vda")
)

func (v *Version) resolve(c *checker, field string) bool {
	err := v.UnmarshalText([]byte(*v))
	if err != nil {
		c.fail(field, "%v", err)
	}
	return err == nil
}

func (t *Talos) resolve(c *checker) {
	t.Version.resolve(c, "spec.talos.version")
	t.Extensions = NodeTalos{}.with(c, "spec.talos", t.ForNodes()).Extensions
	c.url("spec.talos.factoryURL", t.FactoryURL, "https", "http")
	t.FactoryURL = strings.TrimRight(t.FactoryURL, "/")
	c.matches("spec.talos.iso", t.ISO, isoVolume)
	c.matches("spec.talos.installDisk", t.InstallDisk, diskDevice)
	if strings.HasPrefix(t.InstallDisk, "/dev/sd") {
		c.fail("spec.talos.installDisk", "the boot disk is /dev/vda; %s would be a CSI volume", t.InstallDisk)
	} else if t.InstallDisk != "/dev/vda" && !strings.HasPrefix(t.InstallDisk, "/dev/disk/") {
		c.fail("spec.talos.installDisk", "a VM boots only from its first disk, which is /dev/vda")
	}

	seen := names{}
	for i, service := range t.ExtensionServices {
		service.check(c, item("spec.talos.extensionServices", i), seen)
	}
}

func (s ExtensionService) check(c *checker, field string, seen names) {
	c.unique(seen, child(field, "name"), s.Name)
	c.keysMatch(child(field, "environment"), sortedKeys(s.Environment), envName)
	c.keysMatch(child(field, "secretEnvironment"), sortedKeys(s.SecretEnvironment), envName)
	for _, name := range sortedKeys(s.SecretEnvironment) {
		if _, both := s.Environment[name]; both {
			c.fail(child(field, "secretEnvironment."+name), "is also under environment; keep one")
		}
	}
	for _, file := range sortedKeys(s.Files) {
		if !path.IsAbs(file) {
			c.fail(child(field, "files."+file), "the key must be the absolute path at which the service sees the file")
		}
	}
}

func (k *Kubernetes) resolve(c *checker, domain string) {
	k.Version.resolve(c, "spec.kubernetes.version")
	k.Endpoint.resolve(c, domain)
	k.resolveSubnets(c)
	c.matches("spec.kubernetes.dnsDomain", k.DNSDomain, dnsName)
	for i, name := range k.CertSANs {
		c.nameOrAddress(item("spec.kubernetes.certSANs", i), strings.TrimPrefix(name, "*."))
	}
	if k.OIDC != nil {
		c.url("spec.kubernetes.oidc.issuerURL", k.OIDC.IssuerURL, "https")
		if len(k.OIDC.AdminGroups) > 0 && k.OIDC.GroupsClaim == "" {
			c.fail("spec.kubernetes.oidc.adminGroups", "needs groupsClaim, without which users have no groups")
		}
	}
	seen := names{}
	for i, m := range k.InlineManifests {
		field := item("spec.kubernetes.inlineManifests", i)
		c.unique(seen, child(field, "name"), m.Name)
		if (m.Contents == "") == (m.File == "") {
			c.fail(field, "set either contents or file")
		}
		c.embeddedYAML(child(field, "contents"), m.Contents)
	}
	for i, manifest := range k.ExtraManifests {
		c.url(item("spec.kubernetes.extraManifests", i), cmp.Or(manifest, "none"), "https", "http")
	}
}

func (k *Kubernetes) resolveSubnets(c *checker) {
	if len(k.PodSubnets) == 0 {
		k.PodSubnets = []string{"10.244.0.0/16"}
	}
	if len(k.ServiceSubnets) == 0 {
		k.ServiceSubnets = []string{"10.96.0.0/12"}
	}
	pods := c.subnetPair("spec.kubernetes.podSubnets", k.PodSubnets)
	services := c.subnetPair("spec.kubernetes.serviceSubnets", k.ServiceSubnets)
	if len(pods) == len(k.PodSubnets) && len(services) == len(k.ServiceSubnets) {
		switch {
		case !slices.EqualFunc(pods, services, func(a, b netip.Prefix) bool { return a.Addr().Is4() == b.Addr().Is4() }):
			c.fail("spec.kubernetes.serviceSubnets", "must have the IP families of podSubnets, in the same order")
		case slices.ContainsFunc(pods, func(p netip.Prefix) bool { return slices.ContainsFunc(services, p.Overlaps) }):
			c.fail("spec.kubernetes.serviceSubnets", "%v overlaps podSubnets %v", services, pods)
		}
	}
	for i, subnet := range k.NodeSubnets {
		c.subnet(item("spec.kubernetes.nodeSubnets", i), strings.TrimPrefix(subnet, "!"))
	}
}

func (c *checker) nameOrAddress(field, text string) {
	if _, err := netip.ParseAddr(text); err != nil && !dnsName.allows(text) {
		c.fail(field, "want a DNS name in lower case or an IP address, with no scheme or port; got %.80q", text)
	}
}

// canonicalName spells a DNS name in lower case and without its final dot.
func canonicalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

func (e *Endpoint) resolve(c *checker, domain string) {
	const field = "spec.kubernetes.endpoint"
	c.between(field+".port", e.Port, 1, 65535)
	if e.APIServerPort != 0 {
		c.between(field+".apiServerPort", e.APIServerPort, 1, 65535)
	}
	if e.APIServerPort != 0 && e.APIServerPort != e.Port && (e.Host == "" || e.DNS != nil) {
		c.fail(field+".apiServerPort", "must be the port %d, since no load balancer stands between", e.Port)
	}
	if e.VIP != "" {
		if vip, ok := c.address(field+".vip", e.VIP); ok {
			e.VIP = vip.String()
		}
	}
	switch e.Host = canonicalName(e.Host); {
	case e.Host != "":
		c.nameOrAddress(field+".host", e.Host)
	case e.VIP == "":
		c.fail(field, "set vip to an unused address on the control planes' network, or host to the API's name")
	}
	if e.DNS != nil {
		e.DNS.resolve(c, e.Host, domain)
	}
	e.Host = cmp.Or(e.Host, e.VIP)
}

func (d *DNS) resolve(c *checker, host, domain string) {
	const field = "spec.kubernetes.endpoint.dns"
	d.Zone = canonicalName(cmp.Or(d.Zone, domain))
	c.matches(field+".zone", d.Zone, dnsName)
	switch {
	case d.Zone == "":
		c.fail(field+".zone", "is required, unless spec.domain is set")
	case host != d.Zone && !strings.HasSuffix(host, "."+d.Zone):
		c.fail("spec.kubernetes.endpoint.host", "must be a name in the zone %s, such as api.%[1]s", d.Zone)
	}
	if countTrue(d.DigitalOcean != nil, d.RFC2136 != nil, d.Custom) != 1 {
		c.fail(field, "set exactly one of digitalOcean, rfc2136 and custom")
	}
	if d.TTL.Std()%time.Second != 0 || d.TTL.Std() > 7*24*time.Hour {
		c.fail(field+".ttl", "must be whole seconds, and at most 7d")
	}
	if d.DigitalOcean != nil {
		c.url(field+".digitalOcean.url", d.DigitalOcean.URL, "https", "http")
		if d.TTL.Std() < 30*time.Second {
			c.fail(field+".ttl", "DigitalOcean needs at least 30s")
		}
	}
	if d.RFC2136 != nil {
		server, _, err := net.SplitHostPort(d.RFC2136.Server)
		if err != nil {
			server = d.RFC2136.Server
		}
		c.nameOrAddress(field+".rfc2136.server", canonicalName(server))
	}
}

// URL returns the API's URL.
func (e Endpoint) URL() string {
	return "https://" + net.JoinHostPort(cmp.Or(e.Host, e.VIP), strconv.Itoa(cmp.Or(e.Port, defaultAPIPort)))
}

// LocalPort returns the port that the API servers listen on. It is the
// endpoint's, unless a load balancer stands between.
func (e Endpoint) LocalPort() int {
	if e.VIP == "" && e.DNS == nil {
		return cmp.Or(e.APIServerPort, defaultAPIPort)
	}
	return cmp.Or(e.APIServerPort, e.Port, defaultAPIPort)
}
