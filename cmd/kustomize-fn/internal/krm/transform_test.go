package krm_test

import (
	"strings"
	"testing"
)

const (
	className = "spec storageClassName"
	resize    = "metadata annotations resize.topolvm.io/"
)

func rules(claims string) string { return csiFile("function: {claims: [" + claims + "]}") }

func TestOnlyTheChosenFieldsChange(t *testing.T) {
	t.Parallel()
	const settings = `# Not a claim.
kind: ConfigMap
apiVersion: v1
metadata:
  name: data # the same name
data: &settings
  zeta: 'on'
  alpha: |
    text
binaryData: *settings`
	config := rules("{names: [data], storageClass: fast, autoResize: {threshold: 20%, increase: 5Gi, limit: 100 GiB}}")
	got := call(t, resourceList(config, settings, `# The database.
kind: PersistentVolumeClaim
apiVersion: v1
metadata:
  name: data
  annotations:
    zeta: "1" # first
    resize.topolvm.io/threshold: 5%
spec:
  # Chosen by the platform.
  storageClassName: old # for now
  accessModes: [ReadWriteOnce]`, claim("other", "storageClassName: old"))).clean(t)

	equal(t, got.stdout, resourceList(config, settings, `# The database.
kind: PersistentVolumeClaim
apiVersion: v1
metadata:
  name: data
  annotations:
    zeta: "1" # first
    resize.topolvm.io/threshold: 20%
    resize.topolvm.io/increase: 5Gi
    resize.topolvm.io/storage_limit: 100Gi
spec:
  # Chosen by the platform.
  storageClassName: fast # for now
  accessModes: [ReadWriteOnce]`, claim("other", "storageClassName: old")))
	equal(t, call(t, got.stdout).clean(t).stdout, got.stdout)
}

func TestSizesAreWrittenAsKubernetesReadsThem(t *testing.T) {
	t.Parallel()
	config := rules("{autoResize: {threshold: 5 GiB, increase: 1.5GiB, limit: 1.2Ti}}")
	got := call(t, resourceList(config, claim("data", ""))).clean(t)
	got.has(t, "PersistentVolumeClaim/data", map[string]string{resize + "threshold": "5Gi", resize + "increase": "1536Mi"})
	contains(t, got.stdout, `storage_limit: "1319413953332"`)
}

func TestARuleNeedsAllOfItsConditions(t *testing.T) {
	t.Parallel()
	config := rules("{names: [db-*, cache], namespaces: [prod-*, default], matchLabels: {tier: gold}, storageClass: vault}")
	for metadata, want := range map[string]string{
		"db-1, namespace: prod-eu, labels: {tier: gold, a: b}": "vault",
		"cache, labels: {tier: gold}":                          "vault",
		"cache-2, labels: {tier: gold}":                        "",
		"db-1, namespace: test, labels: {tier: gold}":          "",
		"db-1, labels: {tier: iron}":                           "",
		"db-1":                                                 "",
	} {
		name, _, _ := strings.Cut(metadata, ",")
		if got := call(t, resourceList(config, claim(metadata, ""))).clean(t).value(t, "PersistentVolumeClaim/"+name, className); got != want {
			t.Errorf("%s has class %q, want %q", metadata, got, want)
		}
	}
}

func TestTheLastRuleWins(t *testing.T) {
	t.Parallel()
	config := rules("{storageClass: vault, autoResize: {threshold: 10%, limit: 1Ti}}, {storageClass: fast}, {names: [small], autoResize: {limit: 5Gi}}")
	got := call(t, resourceList(config, claim("large", ""), claim("small", ""))).clean(t)
	got.has(t, "PersistentVolumeClaim/large", map[string]string{className: "fast", resize + "threshold": "10%", resize + "storage_limit": "1Ti"})
	got.has(t, "PersistentVolumeClaim/small", map[string]string{className: "fast", resize + "threshold": "", resize + "storage_limit": "5Gi"})
}

func TestTemplatesAreClaimsToo(t *testing.T) {
	t.Parallel()
	const pod = "{volumes: [{name: tmp, emptyDir: {}}, {name: data, ephemeral: {volumeClaimTemplate: {spec: {}}}}]}"
	const ephemeral = "spec volumes 1 ephemeral volumeClaimTemplate "
	got := call(t, resourceList(rules("{names: [data], namespaces: [shop], storageClass: fast, autoResize: {limit: 1Ti}}"),
		object("apps/v1", "StatefulSet", "db, namespace: shop", "spec: {volumeClaimTemplates: [{metadata: {name: log}}, {metadata: {name: data, annotations: null}}]}"),
		object("v1", "Pod", "once, namespace: shop", "spec: "+pod),
		object("batch/v1", "CronJob", "daily, namespace: shop", "spec: {jobTemplate: {spec: {template: {spec: "+pod+"}}}}"),
		object("example.com/v1", "PersistentVolumeClaim", "data, namespace: shop", "spec: {}"),
	)).clean(t)
	got.has(t, "StatefulSet/db", map[string]string{
		"spec volumeClaimTemplates 0 " + className: "", "spec volumeClaimTemplates 1 " + className: "fast",
		"spec volumeClaimTemplates 1 " + resize + "storage_limit": "1Ti",
	})
	got.has(t, "Pod/once", map[string]string{ephemeral + className: "fast"})
	got.has(t, "CronJob/daily", map[string]string{"spec jobTemplate spec template " + ephemeral + className: "fast"})
	got.has(t, "PersistentVolumeClaim/data", map[string]string{className: ""})
}

func TestAChangeDoesNotSpreadThroughAnAnchor(t *testing.T) {
	t.Parallel()
	got := call(t, resourceList(rules("{names: [a, c], storageClass: vault}"), object("apps/v1", "StatefulSet", "db", `spec: {volumeClaimTemplates: [
  {metadata: {name: a}, spec: &disk {storageClassName: fast}}, {metadata: {name: b}, spec: *disk}, {metadata: {name: c}, spec: {<<: *disk}}]}`))).clean(t)
	const templates = "spec volumeClaimTemplates "
	got.has(t, "StatefulSet/db", map[string]string{
		templates + "0 " + className: "vault", templates + "1 " + className: "fast", templates + "2 " + className: "vault",
	})
}

func TestAClaimForAnExistingVolumeKeepsItsClass(t *testing.T) {
	t.Parallel()
	got := call(t, resourceList(rules("{storageClass: vault}"),
		claim("named", "volumeName: pv-1, storageClassName: fast"), claim("classless", `storageClassName: ""`),
	)).said(t, 0, "PersistentVolumeClaim named: spec.storageClassName: left as it is", "PersistentVolumeClaim classless")
	got.has(t, "PersistentVolumeClaim/named", map[string]string{className: "fast"})
	got.has(t, "PersistentVolumeClaim/classless", map[string]string{className: ""})
}

func TestTheOldClassAnnotationFollows(t *testing.T) {
	t.Parallel()
	const old = "volume.beta.kubernetes.io/storage-class"
	call(t, resourceList(rules("{storageClass: vault}"), claim("data, annotations: {"+old+": fast}", ""))).clean(t).
		has(t, "PersistentVolumeClaim/data", map[string]string{className: "vault", "metadata annotations " + old: "vault"})
}

func TestARuleThatCannotWorkIsWarnedOf(t *testing.T) {
	t.Parallel()
	const grow = "{autoResize: {limit: 10Gi}}"
	for _, c := range []struct{ rule, claim, want string }{
		{grow, "storageClassName: vault", "class vault has not opted in"},
		{grow, "volumeMode: Block", "it has no filesystem"},
		{grow, "resources: {requests: {storage: 10Gi}}", "already asks for 10Gi and the limit is 10Gi"},
		{"{storageClass: fats}", "", "spec.function.claims[0].storageClass: neither this file nor the build has a class fats"},
	} {
		call(t, resourceList(rules(c.rule), claim("data", c.claim))).said(t, 0, c.want)
	}
}

func TestARoleDoesOnlyItsOwnWork(t *testing.T) {
	t.Parallel()
	run := func(role string, items ...string) outcome {
		return call(t, resourceList(csiFile("function: {output: none, role: "+role+", claims: [{storageClass: vault}]}"), items...))
	}
	shared := claim("data", "accessModes: [ReadWriteMany]")
	run("transformer", shared).clean(t).has(t, "PersistentVolumeClaim/data", map[string]string{className: "vault"})
	run("validator", shared).said(t, 1, "ReadWriteMany").has(t, "PersistentVolumeClaim/data", map[string]string{className: ""})
	equal(t, run("transformer").clean(t).names(t, "StorageClass"), nil)
}

func FuzzASecondRunChangesNothing(f *testing.F) {
	f.Add(claim("data", "accessModes: [ReadWriteOnce]"))
	f.Add(app("Deployment", "web", "replicas: 2"))
	f.Add(object("v1", "PersistentVolumeClaim", "data", "spec: null"))
	f.Add(object("v1", "PersistentVolumeClaim", "data", "spec: [1]"))
	f.Add(object("apps/v1", "StatefulSet", "db", "spec: {volumeClaimTemplates: [null, {metadata: &m {name: a}}, {metadata: *m}]}"))
	f.Add(object("v1", "Pod", "once", "spec: {volumes: [null, {ephemeral: {volumeClaimTemplate: {}}}]}"))
	f.Add("just text")
	f.Add("[a, list]")
	f.Add("null")
	config := rules("{storageClass: fast, autoResize: {limit: 1Ti}}")
	f.Fuzz(func(t *testing.T, item string) {
		first := call(t, resourceList(config, item))
		if first.code != 0 {
			contains(t, first.stderr, "kustomize-fn: error: ")
			return
		}
		again, _, _ := strings.Cut(call(t, first.stdout).stdout, "\nfunctionConfig:")
		unchanged, _, _ := strings.Cut(doNothing(t, first.stdout), "\nfunctionConfig:")
		equal(t, again, unchanged)
	})
}
