package krm_test

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubepve/kubepve/csi"
	"github.com/kubepve/kubepve/test/sopstest"
)

const driver = csi.ChartName

func TestEveryOutputComesWithTheClassesAndWhatRestoresNeed(t *testing.T) {
	t.Parallel()
	repository := chartRepository(t).URL
	for output, want := range map[string][]string{
		"manifests": {"DaemonSet/" + driver + "-node", "Deployment/" + driver + "-controller"},
		"flux":      {"HelmRepository/" + driver, "HelmRelease/" + driver},
		"argocd":    {"Application/" + driver},
		"values":    {"ConfigMap/" + driver + "-values"},
		"none":      nil,
	} {
		t.Run(output, func(t *testing.T) {
			t.Parallel()
			input := resourceList(csiFile(restoreAndSnapshots, "chart: {repository: "+repository+"}", "function: {output: "+output+"}"))
			got := call(t, input).clean(t)
			equal(t, got.names(t, "DaemonSet", "Deployment", "HelmRepository", "HelmRelease", "Application", "ConfigMap"), want)
			equal(t, got.names(t, "Namespace", "ExternalSecret", "StorageClass", "ValidatingAdmissionPolicy", "Secret", "CronJob"), []string{
				"Namespace/csi-proxmox", "ExternalSecret/proxmox-csi-encryption", "StorageClass/fast", "StorageClass/vault",
				"ValidatingAdmissionPolicy/restore-fence.kubepve.dev", "Secret/pvc-restore-token", "CronJob/kubepve-snapshot", "CronJob/kubepve-backup",
			})
			if strings.Contains(got.stdout, "storageClass:") {
				t.Error("the chart would make the classes a second time")
			}
			equal(t, call(t, input).stdout, got.stdout)
			equal(t, call(t, got.stdout).clean(t).stdout, got.stdout)
		})
	}
}

func TestNothingIsGeneratedForRestoresUnlessAskedFor(t *testing.T) {
	t.Parallel()
	got := call(t, resourceList(csiFile("function: {output: none}"))).clean(t)
	equal(t, got.names(t, "CustomResourceDefinition", "ServiceAccount", "CronJob"), nil)
}

func TestTheValuesReachEveryForm(t *testing.T) {
	t.Parallel()
	repository := chartRepository(t).URL
	generate := func(function string) outcome {
		return call(t, resourceList(csiFile("chart: {repository: "+repository+", version: 0.5.8}", "timeout: 10m",
			"controller: {replicas: 2}", "function: "+function))).clean(t)
	}
	generate("{output: manifests}").has(t, "Deployment/"+driver+"-controller", map[string]string{
		"spec replicas": "2", "metadata namespace": "csi-proxmox",
	})
	generate("{output: flux}").has(t, "HelmRelease/"+driver, map[string]string{
		"metadata namespace": "flux-system", "spec releaseName": driver, "spec targetNamespace": "csi-proxmox", "spec storageNamespace": "csi-proxmox",
		"spec chart spec version": "0.5.8", "spec timeout": "10m", "spec upgrade remediation remediateLastFailure": "true",
		"spec values replicaCount": "2", "spec values node plugin resources limits memory": "1280Mi",
	})
	generate("{output: argocd, namespace: gitops, project: platform}").has(t, "Application/"+driver, map[string]string{
		"metadata namespace": "gitops", "spec project": "platform", "spec destination namespace": "csi-proxmox",
		"spec source repoURL": repository, "spec source targetRevision": "0.5.8", "spec source helm valuesObject replicaCount": "2",
	})
	contains(t, generate("{output: values}").value(t, "ConfigMap/"+driver+"-values", "data values.yaml"), "\nreplicaCount: 2\n")
}

func TestARegistryIsNamedAsEachToolWantsIt(t *testing.T) {
	t.Parallel()
	const registry = "chart: {repository: oci://registry.example.com/charts}"
	call(t, resourceList(csiFile(registry, "function: {output: flux}"))).clean(t).has(t, "HelmRepository/"+driver,
		map[string]string{"spec type": "oci", "spec url": "oci://registry.example.com/charts"})
	call(t, resourceList(csiFile(registry, "function: {output: argocd}"))).clean(t).has(t, "Application/"+driver,
		map[string]string{"spec source repoURL": "registry.example.com/charts"})
}

func TestThePodNetworkIsNeverRolledBackOrPruned(t *testing.T) {
	t.Parallel()
	all := allExternal(chartRepository(t).URL)
	call(t, resourceList(clusterFile(all, "function: {output: flux}"))).clean(t).has(t, "HelmRelease/cilium", map[string]string{
		"metadata annotations kustomize.toolkit.fluxcd.io/prune": "disabled",
		"spec install remediation retries":                       "", "spec upgrade remediation retries": "",
	})
	argo := call(t, resourceList(clusterFile(all, "function: {output: argocd}"))).clean(t)
	argo.has(t, "Application/cilium", map[string]string{"spec syncPolicy automated prune": "false"})
	argo.has(t, "Application/"+driver, map[string]string{"spec syncPolicy automated prune": "true"})
}

func TestAnAddonHasOneOwner(t *testing.T) {
	t.Parallel()
	const flux = "function: {output: flux}"
	t.Run("a Cluster gives only what it leaves to GitOps", func(t *testing.T) {
		got := call(t, resourceList(clusterFile(flux, restoreAndSnapshots, "addons: {cilium: {delivery: external}}"))).clean(t)
		equal(t, got.names(t, "HelmRelease", "StorageClass", "CronJob"), []string{"HelmRelease/cilium"})
	})
	t.Run("the classes and the schedule go with the driver", func(t *testing.T) {
		got := call(t, resourceList(clusterFile(flux, restoreAndSnapshots, "addons: {csi: {delivery: external}}"))).clean(t)
		equal(t, got.names(t, "StorageClass", "CronJob"), []string{"StorageClass/fast", "CronJob/kubepve-snapshot", "CronJob/kubepve-backup"})
	})
	t.Run("a Cluster that leaves nothing gives its classes and says why", func(t *testing.T) {
		got := call(t, resourceList(clusterFile(flux))).said(t, 0, "warning: Cluster lab: spec.addons: ", "delivery: external")
		equal(t, got.names(t, "HelmRelease", "StorageClass"), []string{"StorageClass/fast"})
	})
	t.Run("a ProxmoxCSI that apply would also install is warned of", func(t *testing.T) {
		file := strings.Replace(csiFile(flux), "  delivery: external\n", "", 1)
		got := call(t, resourceList(file)).said(t, 0, "warning: ProxmoxCSI lab: spec.delivery: ")
		equal(t, got.names(t, "HelmRelease"), []string{"HelmRelease/" + driver})
	})
}

func TestATokenIsWrittenOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	const token, env = "driverToken: {value: {env: TOKEN}}", "TOKEN=csi@pve!k8s=marker"
	got := call(t, resourceList(csiFile(token, "function: {output: values}")), env).clean(t)
	equal(t, got.names(t, "Secret"), nil)
	equal(t, strings.Contains(got.stdout, "marker"), false)

	asked := resourceList(csiFile(token, "function: {output: values, writeSecrets: true}"))
	data, err := base64.StdEncoding.DecodeString(call(t, asked, env).clean(t).value(t, "Secret/"+driver, "data config.yaml"))
	must(t, err)
	config, err := csi.ParseConfig(data)
	must(t, err)
	equal(t, config.Clusters, []csi.Connection{{Region: "lab", URL: "https://pve.example.com:8006/api2/json", TokenID: "csi@pve!k8s", TokenSecret: "marker"}})

	call(t, asked).said(t, 1, "spec.driverToken.value: the environment variable TOKEN is not set")
	malformed := call(t, asked, "TOKEN=marker").said(t, 1, "user@realm!name=secret")
	equal(t, strings.Contains(malformed.stdout+malformed.stderr, "marker"), false)
	call(t, resourceList(csiFile("function: {output: values, writeSecrets: true}"))).said(t, 0, "there is no secret to write")
}

func TestATokenFileMayBeEncryptedWithSOPS(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "token")
	sopstest.Write(t, sopstest.Recipient(t), path, "csi@pve!k8s=marker\n")
	asked := resourceList(csiFile(fmt.Sprintf("driverToken: {value: {file: %q}}", path), "function: {output: values, writeSecrets: true}"))
	data, err := base64.StdEncoding.DecodeString(call(t, asked).clean(t).value(t, "Secret/"+driver, "data config.yaml"))
	must(t, err)
	equal(t, strings.Contains(string(data), "token_secret: marker"), true)
}

func TestAChartWritesASecretOnlyWhenAskedTo(t *testing.T) {
	t.Parallel()
	chart := fmt.Sprintf("chart: {path: %q}", writeFiles(t, map[string]string{
		"Chart.yaml":            "{apiVersion: v2, name: leaky, version: 1.0.0}",
		"templates/secret.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {password: marker}\n",
	}))
	refused := call(t, resourceList(csiFile(chart))).said(t, 1, "the chart would write Secret csi-proxmox/login")
	equal(t, refused.names(t, "Secret", "StorageClass"), nil)
	equal(t, call(t, resourceList(csiFile(chart, "function: {writeSecrets: true}"))).said(t, 0).names(t, "Secret"), []string{"Secret/login"})
}

func TestACachedChartNeedsNoNetwork(t *testing.T) {
	t.Parallel()
	server, cache := chartRepository(t), "KUBEPVE_CACHE="+t.TempDir()
	chart := "chart: {repository: " + server.URL + "}"
	online := call(t, resourceList(csiFile(chart)), cache).clean(t)
	server.Close()
	equal(t, call(t, resourceList(csiFile(chart)), cache).clean(t).stdout, online.stdout)
	call(t, resourceList(csiFile(chart))).said(t, 1, "spec.chart: chart "+driver+" 0.5.9 from "+server.URL, "to build offline")
	call(t, resourceList(csiFile(chart, "values: {replicaCount: 3}", "function: {output: flux}"))).said(t, 0, "spec.values: not checked against the chart")
}

func TestAValueThatTheChartIgnoresIsWarnedOf(t *testing.T) {
	t.Parallel()
	chart := "chart: {repository: " + chartRepository(t).URL + "}"
	for _, output := range []string{"manifests", "argocd"} {
		call(t, resourceList(csiFile(chart, "values: {controller: {replicas: 2}}", "function: {output: "+output+"}"))).
			said(t, 0, "ignores the value controller.replicas; the nearest that it reads is replicaCount")
	}
}

func TestGeneratingAgainReplacesObjectsWhereTheyStand(t *testing.T) {
	t.Parallel()
	const path = "metadata annotations internal.config.kubernetes.io/path"
	stale := object("storage.k8s.io/v1", "StorageClass", "fast, annotations: {internal.config.kubernetes.io/path: classes.yaml}", "parameters: {storage: old}")
	got := call(t, resourceList(csiFile("function: {role: generator, output: none}"), stale, claim("data", ""))).clean(t)
	equal(t, got.names(t, "StorageClass", "PersistentVolumeClaim"), []string{"StorageClass/fast", "PersistentVolumeClaim/data", "StorageClass/vault"})
	got.has(t, "StorageClass/fast", map[string]string{"parameters storage": "local-lvm", path: "classes.yaml"})
	again := call(t, got.stdout).clean(t)
	equal(t, again.stdout, got.stdout)
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		input string
		want  []string
	}{
		"nothing":        {"", []string{"not a ResourceList"}},
		"the file alone": {csiFile(), []string{"not a ResourceList", "--help"}},
		"broken YAML":    {"items: [", []string{"reading the ResourceList"}},
		"another kind":   {resourceList(object("v1", "ConfigMap", "lab", "data: {}")), []string{"want Cluster or ProxmoxCSI"}},
		"a newer file":   {resourceList(strings.Replace(csiFile(), "v1alpha1", "v2", 1)), []string{"upgrade kubepve"}},
		"every problem at once": {resourceList(csiFile("attachmentLimit: 30", "function: {outpt: flux}")), []string{
			"error: ProxmoxCSI lab: spec.attachmentLimit: ", "error: ProxmoxCSI lab: spec.function.outpt: ",
		}},
		"a limit among the labels": {resourceList(csiFile(`nodeLabels: {`+csi.LabelAttachmentLimit+`: "30"}`, "function: {output: none}")), []string{"1 to 29"}},
		"a limit among a Cluster's labels": {
			resourceList(clusterFile(`defaults: {labels: {` + csi.LabelAttachmentLimit + `: "30"}}`)), []string{"1 to 29"},
		},
		"an encrypted class without a Secret": {resourceList(strings.Split(csiFile(), "  encryption:")[0]), []string{"needs spec.encryption"}},
		"a class that is encrypted in name only": {
			resourceList(strings.Replace(csiFile("function: {output: none}"), "name: fast", "name: fast-luks", 1)), []string{"StorageClass fast-luks", "its name says"},
		},
		"a broken pattern":       {resourceList(csiFile(`function: {claims: [{names: ["a["], storageClass: fast}]}`)), []string{`"a[" is not a name`}},
		"a local chart for Flux": {resourceList(csiFile("chart: {path: .}", "function: {output: flux}")), []string{"spec.chart: Flux cannot fetch"}},
		"a login in a URL": {
			resourceList(csiFile("chart: {repository: 'https://me:pw@charts.example.com'}", "function: {output: argocd}")), []string{"spec.chart"},
		},
		"a missing CA": {resourceList(strings.Replace(csiFile(), "region: lab", "region: lab, caFile: absent.pem", 1)), []string{"spec.proxmox.caFile: ", "absent.pem"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := call(t, c.input).said(t, 1, c.want...)
			equal(t, got.names(t, "StorageClass"), nil)
		})
	}
}
