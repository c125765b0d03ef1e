package krm_test

import (
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/fn/framework"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubepve/kubepve/csi"
)

// verdict is a build and the start of the one line that it earns, if any.
type verdict struct {
	name  string
	items []string
	want  string
}

func judge(t *testing.T, verdicts []verdict) {
	t.Helper()
	for _, v := range verdicts {
		t.Run(v.name, func(t *testing.T) {
			t.Parallel()
			got := call(t, resourceList(csiFile(), v.items...))
			switch {
			case v.want == "":
				got.clean(t)
				equal(t, got.stdout, resourceList(csiFile(), v.items...))
				return
			case strings.HasPrefix(v.want, "error"):
				got.said(t, 1, "kustomize-fn: "+v.want)
			default:
				got.said(t, 0, "kustomize-fn: "+v.want)
			}
			equal(t, strings.Count(got.stderr, "\n"), 1)
		})
	}
}

func class(metadata, provisioner, more string) string {
	return object("storage.k8s.io/v1", "StorageClass", metadata, "provisioner: "+provisioner+", "+strings.TrimSpace(more+" reclaimPolicy: Retain"))
}

func TestADiskCannotBeMountedByManyNodes(t *testing.T) {
	t.Parallel()
	const many, refused = "accessModes: [ReadWriteOnce, ReadWriteMany]", "error: PersistentVolumeClaim data: spec.accessModes: "
	nfs := class("nfs", "nfs.example.com", "")
	judge(t, []verdict{
		{"a class of the file", []string{claim("data", many+", storageClassName: vault")}, refused},
		{"the default class", []string{claim("data", many)}, refused},
		{"a class later in the build", []string{claim("data", many+", storageClassName: own"), class("own", csi.DriverName, "")}, refused},
		{"read only", []string{claim("data", "accessModes: [ReadOnlyMany]")}, refused},
		{"a template", []string{object("apps/v1", "StatefulSet", "db", "spec: {volumeClaimTemplates: [{spec: {"+many+"}}]}")},
			"error: StatefulSet db: spec.volumeClaimTemplates[0].spec.accessModes: "},
		{"a volume", []string{object("v1", "PersistentVolume", "pv", "spec: {"+many+", csi: {driver: "+csi.DriverName+"}}")},
			"error: PersistentVolume pv: spec.accessModes: "},
		{"another driver's class", []string{claim("data", many+", storageClassName: nfs"), nfs}, ""},
		{"another driver's volume", []string{claim("data", many+", volumeName: pv"), object("v1", "PersistentVolume", "pv", "spec: {"+many+", nfs: {}}")}, ""},
		{"an unknown class", []string{claim("data", many+", storageClassName: nfs")}, ""},
		{"no class", []string{claim("data", many+`, storageClassName: ""`)}, ""},
	})
}

func TestTwoPodsCannotCountOnOneClaim(t *testing.T) {
	t.Parallel()
	const once, recreate = "accessModes: [ReadWriteOnce]", "strategy: {type: Recreate}"
	data := claim("data", once)
	deployment := func(spec string) []string { return []string{app("Deployment", "web", spec), data} }
	job := func(spec string) string { return "{" + mountsData + ", " + spec + "}" }
	const surge = "error: Deployment web: spec.strategy: a rollout starts the new pod"
	judge(t, []verdict{
		{"replicas", deployment("replicas: 2, " + recreate), "error: Deployment web: spec.replicas: 2 replicas would share the ReadWriteOnce claim data"},
		{"the default rollout", deployment("replicas: 1"), surge},
		{"a surge that rounds up", deployment("strategy: {rollingUpdate: {maxSurge: 1%}}"), surge},
		{"an autoscaler", append(deployment(recreate), object("autoscaling/v2", "HorizontalPodAutoscaler", "load",
			"spec: {maxReplicas: 4, scaleTargetRef: {kind: Deployment, name: web}}")), "error: Deployment web: spec.replicas: HorizontalPodAutoscaler load"},
		{"a StatefulSet", []string{app("StatefulSet", "db", "replicas: 3"), data}, "error: StatefulSet db: spec.replicas: "},
		{"a DaemonSet", []string{app("DaemonSet", "agent", "minReadySeconds: 1"), data}, "error: DaemonSet agent: "},
		{"a parallel CronJob", []string{object("batch/v1", "CronJob", "daily", "spec: {jobTemplate: {spec: "+job("parallelism: 2")+"}}"), data},
			"error: CronJob daily: spec.jobTemplate.spec.parallelism: "},
		{"one pod's claim", []string{app("Deployment", "web", "replicas: 1"), claim("data", "accessModes: [ReadWriteOncePod]")}, surge},
		{"an unknown class", []string{app("Deployment", "web", "replicas: 2"), claim("data", once+", storageClassName: other")}, "warning: Deployment web: "},

		{"Recreate", deployment(recreate), ""},
		{"no surge", deployment("strategy: {rollingUpdate: {maxSurge: 0}}"), ""},
		{"no surge as a share", deployment("strategy: {rollingUpdate: {maxSurge: 0%}}"), ""},
		{"no replicas", deployment("replicas: 0"), ""},
		{"a placeholder", deployment("replicas: '${replicas}', " + recreate), ""},
		{"a Job with one completion", []string{object("batch/v1", "Job", "once", "spec: "+job("parallelism: 2, completions: 1")), data}, ""},
		{"a claim for each replica", []string{app("StatefulSet", "db", "replicas: 3, volumeClaimTemplates: [{metadata: {name: data}}]"), data}, ""},
		{"another namespace", []string{app("Deployment", "web, namespace: shop", "replicas: 2"), data}, ""},
		{"another driver", []string{app("Deployment", "web", "replicas: 2"), claim("data", once+", storageClassName: nfs"), class("nfs", "nfs.example.com", "")}, ""},
		{"an excuse", []string{app("Deployment", "web, annotations: {kubepve.dev/skip-checks: 'encryption, shared-claim'}", "replicas: 2"), data}, ""},
		{"an excuse for something else", []string{app("Deployment", "web, annotations: {kubepve.dev/skip-checks: encryption}", "replicas: 1"), data}, surge},
	})
}

func TestAnEncryptedClassNeedsItsSecret(t *testing.T) {
	t.Parallel()
	const (
		stage  = csi.ParamStageSecretName + ": luks, " + csi.ParamStageSecretNamespace + ": keys"
		expand = csi.ParamExpandSecretName + ": luks, " + csi.ParamExpandSecretNamespace + ": keys"
	)
	ours := func(name, parameters string) []string {
		return []string{class(name, csi.DriverName, "allowVolumeExpansion: true, parameters: {"+parameters+"},")}
	}
	fetched := func(namespace string) string {
		return object("external-secrets.io/v1", "ExternalSecret", "fetch, namespace: "+namespace, "spec: {target: {name: luks}}")
	}
	const hinted = "error: StorageClass own: parameters: its parameters say"
	judge(t, []verdict{
		{"patched away", ours("vault", ""), "error: StorageClass vault: parameters: the ProxmoxCSI file says"},
		{"patched away and renamed", ours("p-vault, annotations: {internal.config.kubernetes.io/previousNames: vault}", ""),
			"error: StorageClass p-vault: parameters: the ProxmoxCSI file says"},
		{"by its name", ours("lvm-encrypted", ""), "error: StorageClass lvm-encrypted: parameters: its name says"},
		{"by a switch that the driver lacks", ours("own", `encrypted: "true"`), hinted},
		{"a name without a namespace", ours("own", csi.ParamStageSecretName+": luks"), hinted},
		{"only for growing", ours("own", expand), hinted},
		{"half for growing", ours("own", stage+", "+csi.ParamExpandSecretName+": luks"), "error: StorageClass own: parameters: half of"},
		{"none for growing", ours("own", stage), "warning: StorageClass own: parameters: an encrypted volume cannot grow"},
		{"moved", append(ours("own", stage+", "+expand), fetched("shop")), "warning: StorageClass own: parameters." + csi.ParamStageSecretNamespace},
		{"complete", append(ours("lvm-encrypted", stage+", "+expand), fetched("keys")), ""},
		{"plain by its name", append(ours("unencrypted", ""), ours("not-encrypted", "")...), ""},
		{"another driver's", []string{class("ebs-encrypted", "ebs.example.com", "")}, ""},
	})
}

func TestANodeHasTwentyNineSlots(t *testing.T) {
	t.Parallel()
	node := func(limit string) []string {
		return []string{object("v1", "Node", "w1, labels: {"+csi.LabelAttachmentLimit+": '"+limit+"'}", "spec: {}")}
	}
	const refused = "error: Node w1: metadata.labels." + csi.LabelAttachmentLimit
	judge(t, []verdict{{"29", node("29"), ""}, {"30", node("30"), refused}, {"0", node("0"), refused}, {"no number", node("many"), refused}})
}

func TestAResourceThatCannotBeReadIsNotPassedAsChecked(t *testing.T) {
	t.Parallel()
	judge(t, []verdict{{"a string for a list", []string{claim("data", "accessModes: ReadWriteMany")}, "error: PersistentVolumeClaim data: "}})
}

func TestErrorsAreAlsoResults(t *testing.T) {
	t.Parallel()
	const place = "annotations: {internal.config.kubernetes.io/path: app.yaml, internal.config.kubernetes.io/index: '2'}"
	got := call(t, resourceList(csiFile(), claim("data, namespace: shop, "+place, "accessModes: [ReadWriteMany]"))).said(t, 1)
	var list struct{ Results framework.Results }
	must(t, yaml.Unmarshal([]byte(got.stdout), &list))
	equal(t, list.Results, framework.Results{{
		Severity: framework.Error,
		Message:  strings.TrimSpace(strings.TrimPrefix(got.stderr, "kustomize-fn: error: PersistentVolumeClaim shop/data: spec.accessModes: ")),
		ResourceRef: &yaml.ResourceIdentifier{
			TypeMeta: yaml.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, NameMeta: yaml.NameMeta{Namespace: "shop", Name: "data"},
		},
		Field: &framework.Field{Path: "spec.accessModes"},
		File:  &framework.File{Path: "app.yaml", Index: 2},
		Tags:  map[string]string{"check": "access-mode"},
	}})
}
