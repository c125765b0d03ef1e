package controlplane

import (
	"context"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"
)

// controllers are those that workloads, volumes and nodes depend on. The
// others would only cost start-up time.
var controllers = []string{
	"clusterrole-aggregation-controller",
	"cronjob-controller",
	"daemonset-controller",
	"deployment-controller",
	"disruption-controller",
	"ephemeral-volume-controller",
	"garbage-collector-controller",
	"job-controller",
	"namespace-controller",
	"node-lifecycle-controller",
	"persistentvolume-attach-detach-controller",
	"persistentvolume-binder-controller",
	"persistentvolume-protection-controller",
	"persistentvolumeclaim-protection-controller",
	"pod-garbage-collector-controller",
	"replicaset-controller",
	"replicationcontroller-controller",
	"root-ca-certificate-publisher-controller",
	"serviceaccount-controller",
	"serviceaccount-token-controller",
	"statefulset-controller",
	"taint-eviction-controller",
	"ttl-after-finished-controller",
}

func (c *ControlPlane) startAPIServer(ctx context.Context, o Options) error {
	p, err := c.run("kube-apiserver",
		"--bind-address="+c.Address.Addr().String(),
		"--secure-port="+strconv.Itoa(int(c.Address.Port())),
		// Never dialled, but the flag must name something other than loopback.
		"--advertise-address=192.0.2.1",
		"--endpoint-reconciler-type=none",
		"--etcd-servers="+c.etcdURL(),
		"--etcd-count-metric-poll-period=0",
		"--service-cluster-ip-range="+strings.Join(o.ServiceCIDRs, ","),
		"--tls-cert-file="+c.path(servingCertFile),
		"--tls-private-key-file="+c.path(servingKeyFile),
		"--client-ca-file="+c.path(caFile),
		"--requestheader-client-ca-file="+c.path(aggregatorCAFile),
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+c.path(serviceAccountKeyFile),
		"--service-account-signing-key-file="+c.path(serviceAccountKeyFile),
		"--encryption-provider-config="+c.path(encryptionFile),
		"--admission-control-config-file="+c.path(admissionFile),
		"--enable-admission-plugins=NodeRestriction",
		"--authorization-mode=Node,RBAC",
		"--anonymous-auth=false",
		"--allow-privileged=true",
		"--enable-priority-and-fairness=false",
		"--profiling=false",
		// Both need progress reports that etcd 3.4.16 does not send.
		"--feature-gates=WatchList=false,SizeBasedListCostEstimate=false",
	)
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(c.Config)
	if err != nil {
		return err
	}
	return await(ctx, p, client, c.Config.Host+"/readyz")
}

func (c *ControlPlane) startControllers() error {
	common := []string{
		"--kubeconfig=" + c.Kubeconfig,
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=1000",
		"--kube-api-burst=1000",
	}
	if _, err := c.run("kube-scheduler", common...); err != nil {
		return err
	}
	_, err := c.run("kube-controller-manager", append(common,
		"--controllers="+strings.Join(controllers, ","),
		"--root-ca-file="+c.path(caFile),
		"--service-account-private-key-file="+c.path(serviceAccountKeyFile),
		"--flex-volume-plugin-dir="+c.path("flexvolume"),
		"--feature-gates=WatchListClient=false",
		"--pvclaimbinder-sync-period=2s",
		"--attach-detach-reconcile-sync-period=5s",
		"--node-monitor-period=500ms",
		// A busy machine must not make a node look dead. The kubelet's
		// stand-in reports a lost node itself.
		"--node-monitor-grace-period=10m",
		"--node-startup-grace-period=10m",
	)...)
	return err
}
