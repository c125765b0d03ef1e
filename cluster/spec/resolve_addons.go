package spec

import (
	"cmp"
	"path"
	"strings"
)

const (
	// maxAttachments is the number of SCSI slots that the CSI driver can use.
	maxAttachments = 29
	// attachmentLabel tells the driver how many of them to use on a node.
	attachmentLabel = "csi.proxmox.sinextra.dev/max-volume-attachments"
)

var (
	chartVersion = newSyntax(`v?\d+\.\d+\.\d+([-+][\w.+-]+)?`, 128, "an exact version of three numbers")
	quantity     = newSyntax(`(\d+(\.\d+)?|\.\d+)([mkMGTPE]|[KMGTPE]i|[eE]\d+)?`, 32, "a Kubernetes quantity, such as 10m or 64Mi")
	percentage   = newSyntax(`(100|[1-9]?\d(\.\d+)?)%`, 32, "a percentage up to 100%, such as 10%")
)

func (a *Addons) resolve(c *checker) {
	c.url("spec.addons.chartRepository", a.ChartRepository, "oci", "https", "http")
	a.Cilium.check(c, "spec.addons.cilium")
	a.ProxmoxCCM.check(c, "spec.addons.proxmoxCCM")
	a.TalosCCM.check(c, "spec.addons.talosCCM")
	checkCSI(c, "spec.addons.csi", a.CSI)
}

func (a Addon) check(c *checker, field string) {
	c.url(field+".url", a.URL, "https", "http")
	switch {
	case a.Delivery == DeliveryURL && a.URL == "":
		c.fail(field+".url", "is required for delivery by url")
	case a.Delivery != DeliveryURL && a.URL != "":
		c.fail(field+".url", "is used only with delivery: url")
	case a.Delivery == DeliveryURL && (len(a.Values) > 0 || a.Chart != Chart{}):
		c.warn(field+".delivery", "a manifest from a URL takes no chart or values, so they are ignored")
	}
	c.url(field+".chart.repository", a.Chart.Repository, "oci", "https", "http")
	c.matches(field+".chart.version", a.Chart.Version, chartVersion)
	if a.Chart.Path != "" && a.Chart.Repository != "" {
		c.fail(field+".chart", "set repository or path, not both")
	}
}

func (a Cilium) check(c *checker, field string) {
	a.Addon.check(c, field)
	c.subnetPair(field+".nativeRoutingCIDRs", a.NativeRoutingCIDRs)
	if len(a.NativeRoutingCIDRs) > 0 && a.Routing == "tunnel" {
		c.fail(field+".nativeRoutingCIDRs", "is used only with routing: native")
	}
	if a.Hubble.UI && !a.Hubble.Relay {
		c.fail(field+".hubble.ui", "needs relay: true")
	}
	c.schedule(field+".hubble.certSchedule", a.Hubble.CertSchedule)
}

func checkCSI(c *checker, field string, a CSI) {
	a.check(c, field)
	c.matches(field+".namespace.name", a.Namespace.Name, dnsLabel)
	c.labels(field+".namespace.labels", a.Namespace.Labels)
	c.quantities(field+".controller.resources.requests", a.Controller.Resources.Requests)
	c.quantities(field+".controller.resources.limits", a.Controller.Resources.Limits)
	c.quantities(field+".node.resources.requests", a.Node.Resources.Requests)
	c.quantities(field+".node.resources.limits", a.Node.Resources.Limits)
	if a.Controller.Replicas == 0 {
		c.notWrittenEmpty(field+".controller.replicas", "the chart's")
	}
	if a.AttachmentLimit == 0 {
		c.notWrittenEmpty(field+".attachmentLimit", "24")
	} else if a.AttachmentLimit > maxAttachments {
		c.fail(field+".attachmentLimit", "the driver has only %d slots, scsi1 to scsi%[1]d; got %d", maxAttachments, a.AttachmentLimit)
	}
	c.between(field+".ownerVMID", a.OwnerVMID, minVMID+1, maxVMID)
}

// quantities checks a container's requests or limits. Memory is read as every
// other size is, and then spelled as Kubernetes wants it.
func (c *checker) quantities(parent string, amounts map[string]string) {
	for _, name := range sortedKeys(amounts) {
		field := child(parent, name)
		switch name {
		case "cpu":
			c.matches(field, amounts[name], quantity)
		case "memory", "ephemeral-storage":
			var size Size
			if err := size.UnmarshalText([]byte(amounts[name])); err != nil {
				c.fail(field, "%v", err)
			} else if !quantity.allows(amounts[name]) {
				amounts[name] = size.Quantity()
			}
		default:
			c.fail(field, "unknown resource; want cpu, memory or ephemeral-storage")
		}
	}
}

func resolveStorage(c *checker, driver CSI, classes []StorageClass, encryption *Encryption) {
	seen := names{}
	defaultClass := ""
	for i, class := range classes {
		field := item("spec.storageClasses", i)
		class.check(c, field)
		c.unique(seen, field+".name", class.Name)
		if class.Default && defaultClass != "" {
			c.fail(field+".default", "%s is already the default; keep one", defaultClass)
		} else if class.Default {
			defaultClass = class.Name
		}
		if class.Encrypted && encryption == nil && !c.source.Rejected("spec.encryption") {
			c.fail(field+".encrypted", "needs spec.encryption, which names the Secret that holds the passphrase")
		}
	}
	if len(classes) > 0 && !driver.On() {
		c.warn("spec.storageClasses", "the CSI driver is not enabled; to install it yourself, enable it with delivery: external")
	}
	if encryption != nil {
		encryption.Secret.Namespace = cmp.Or(encryption.Secret.Namespace, driver.Namespace.Name)
		// The external provisioner fills in templates such as ${pvc.namespace}.
		if secret := encryption.Secret; !strings.Contains(secret.Name+secret.Namespace, "${") {
			c.matches("spec.encryption.secret.name", secret.Name, dnsName)
			c.matches("spec.encryption.secret.namespace", secret.Namespace, dnsLabel)
		} else if encryption.ExternalSecret != nil {
			c.fail("spec.encryption.secret", "an ExternalSecret fills one Secret, whose name and namespace cannot be templates")
		}
	}
}

func (s StorageClass) check(c *checker, field string) {
	c.matches(field+".name", s.Name, dnsName)
	c.matches(field+".storage", s.Storage, storageID)
	c.allMatch(field+".zones", s.Zones, hostName)
	c.labels(field+".labels", s.Labels)
	c.keysMatch(field+".annotations", sortedKeys(s.Annotations), labelKey)
	if s.Replicate != nil {
		c.allMatch(field+".replicate.zones", s.Replicate.Zones, hostName)
	}
}

func resolveGitOps(c *checker, g *GitOps) {
	if r := g.Restore; r != nil {
		c.matches("spec.restore.serviceAccount", r.ServiceAccount, dnsName)
		c.matches("spec.restore.namespace", r.Namespace, dnsLabel)
	}
	if s := g.Snapshots; s != nil {
		s.resolve(c, "spec.snapshots")
	}
	if b := g.Backups; b != nil {
		b.resolve(c, "spec.backups")
	}

	f := &g.Function
	f.Namespace = cmp.Or(f.Namespace, map[string]string{"flux": "flux-system", "argocd": "argocd"}[f.Output])
	c.matches("spec.function.namespace", f.Namespace, dnsLabel)
	for i, rule := range f.Claims {
		field := item("spec.function.claims", i)
		c.patterns(field+".names", rule.Names)
		c.patterns(field+".namespaces", rule.Namespaces)
		c.labels(field+".matchLabels", rule.MatchLabels)
		c.matches(field+".storageClass", rule.StorageClass, dnsName)
		if resize := rule.AutoResize; resize != nil {
			resize.Threshold = c.shareOrSize(field+".autoResize.threshold", resize.Threshold)
			resize.Increase = c.shareOrSize(field+".autoResize.increase", resize.Increase)
		} else if rule.StorageClass == "" {
			c.fail(field, "the rule changes nothing; set storageClass or autoResize")
		}
	}
}

// patterns refuses a pattern that could match nothing.
func (c *checker) patterns(field string, patterns []string) {
	for i, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			c.fail(item(field, i), "%.80q is not a name, or a pattern such as data-*", pattern)
		}
	}
}

// shareOrSize checks a percentage or a size, unless it is empty, and spells a size as Kubernetes wants it.
func (c *checker) shareOrSize(field, text string) string {
	if text == "" || strings.HasSuffix(text, "%") {
		c.matches(field, text, percentage)
		return text
	}
	var size Size
	if err := size.UnmarshalText([]byte(text)); err != nil {
		c.fail(field, "%v; a percentage such as 10%% will also do", err)
	} else if size == 0 {
		c.fail(field, "must not be zero; leave it out for pvc-autoresizer's default")
	}
	return size.Quantity()
}
