package plan

import (
	"cmp"
	"slices"

	"github.com/kubepve/kubepve/cluster/change"
	"github.com/kubepve/kubepve/cluster/internal/kube"
	"github.com/kubepve/kubepve/cluster/internal/state"
	"github.com/kubepve/kubepve/internal/lists"
)

// Op is what a task does. Each is safe to repeat.
type Op string

// The ops of an apply or a replacement.
const (
	CreateSecrets Op = "create secrets"
	DeleteISOs    Op = "delete ISOs"
	DeleteTwins   Op = "delete twins"
	// Remove takes nodes out of the cluster one at a time, and deletes their VMs.
	Remove Op = "remove"
	// BringUp has nodes run Talos, in new VMs where they have none, and bootstraps etcd if that is a step.
	BringUp Op = "bring up"
	// Join waits for the Kubernetes API, and then for nodes to be in etcd and Kubernetes.
	Join Op = "join"
	// AwaitReady waits for new nodes if there is a pod network. Finish also ends their steps.
	AwaitReady Op = "await ready"
	Finish     Op = "finish"
	// Update rolls changes over nodes. Resume does so without waiting for their turn.
	Update            Op = "update"
	Resume            Op = "resume"
	UpgradeKubernetes Op = "upgrade Kubernetes"
	ApplyTokens       Op = "apply tokens"
	ApplyAddons       Op = "apply add-ons"
	SyncManifests     Op = "sync Talos's manifests"
	PointDNS          Op = "point DNS"
	CheckVIP          Op = "check the VIP"
	// Inherit creates the volumes of an earlier cluster, and only then deletes their records.
	Inherit Op = "inherit volumes"
)

// The further ops of an etcd restore, and of destroying a cluster.
const (
	RestoreEtcd      Op = "restore etcd"
	SaveRecord       Op = "save the record"
	DeleteRecords    Op = "delete records"
	ShutDown         Op = "shut down"
	RemoveDNS        Op = "remove DNS"
	DeleteVMs        Op = "delete VMs"
	ConfirmDestroyed Op = "confirm destroyed"
)

// Task is an op and the steps that it works on. One step can take several tasks:
// a new node is brought up, joins, and is Ready only after the add-ons.
type Task struct {
	Op    Op
	Steps []change.Step
}

// task adds a task, if it has steps.
func (p *planner) task(op Op, steps ...[]change.Step) {
	if len(slices.Concat(steps...)) > 0 {
		p.always(op, steps...)
	}
}

func (p *planner) always(op Op, steps ...[]change.Step) {
	p.plan.Tasks = append(p.plan.Tasks, Task{op, slices.Concat(steps...)})
}

// split parts the steps of nodes into those whose nodes match, and the rest.
func (p *planner) split(steps []change.Step, match func(*state.Node) bool) (matching, rest []change.Step) {
	for _, step := range steps {
		if match(p.Node(step.Name)) {
			matching = append(matching, step)
		} else {
			rest = append(rest, step)
		}
	}
	return matching, rest
}

// orderApply puts the steps in order. New nodes come before old ones go, so that pods have somewhere to move.
func (p *planner) orderApply() {
	twins, deletes := p.split(p.stepsOf(change.Node, change.Delete), func(n *state.Node) bool { return n == nil })
	p.task(CreateSecrets, p.stepsOf(change.Secrets))
	p.task(DeleteISOs, p.stepsOf(change.Image, change.Delete))
	p.task(DeleteTwins, twins)

	// etcd takes no new member while one is down, and before a bootstrap there is nothing to drain.
	blocks := func(n *state.Node) bool { return !p.Bootstrapped() || n.ControlPlane() && !n.EtcdHealthy() }
	deletedFirst, deletes := p.split(deletes, blocks)
	replacedFirst, replaces := p.split(p.stepsOf(change.Node, change.Replace), blocks)
	p.task(Remove, deletedFirst, replacedFirst)

	added, updates := slices.Concat(replacedFirst, p.stepsOf(change.Node, change.Create)), p.stepsOf(change.Node, change.Update)
	stopped, _ := p.split(updates, func(n *state.Node) bool { return !n.Running })
	p.task(BringUp, p.imagesFor(added), added, stopped, p.stepsOf(change.Etcd))
	if p.downThoughRunning() {
		// The control planes' changes may be the fix.
		var planes []change.Step
		planes, updates = p.split(updates, (*state.Node).ControlPlane)
		p.task(Update, planes)
	}
	p.always(Join, added)
	p.task(ApplyTokens, p.Services.Tokens)
	p.task(AwaitReady, added)

	if slices.ContainsFunc(p.nodesTo(change.Delete, change.Replace), (*state.Node).Ready) {
		// What an earlier run left cordoned may be the only place for the drained pods to go.
		var cordoned []change.Step
		cordoned, updates = p.split(updates, func(n *state.Node) bool { return kube.Cordoned(n.Kube) && p.want.RunsImage(n) && n.Healthy() == nil })
		p.task(Resume, cordoned)
	}
	p.task(Remove, slices.Concat(p.split(deletes, (*state.Node).Worker)))
	for one := range slices.Chunk(replaces, 1) {
		p.task(Remove, one)
		p.task(BringUp, p.imagesFor(one), one)
		p.task(Join, one)
		p.task(Finish, one)
	}

	// Add-ons may depend on a change to the machine config, so they follow it.
	addonsFirst := len(p.stepsOf(change.Node, change.Update)) == 0
	if addonsFirst {
		p.always(ApplyAddons, p.Services.Addons)
	}
	p.task(Update, updates)
	p.task(UpgradeKubernetes, p.stepsOf(change.Kubernetes))
	if !addonsFirst {
		p.always(ApplyAddons, p.Services.Addons)
	}

	p.task(SyncManifests, lists.Filter(p.stepsOf(change.Addon), func(s change.Step) bool { return s.Name == state.ManifestsStep }))
	// A control plane can get another lease when it reboots, which no plan can foresee.
	if dns := p.stepsOf(change.DNS); len(dns) > 0 || p.DNS.Managed && len(state.ControlPlanes(p.nodesTo(change.Update))) > 0 {
		p.always(PointDNS, dns)
	}
	p.task(Finish, added)
	p.task(Inherit, p.stepsOf(change.Volume), p.stepsOf(change.Record))
	if p.file.Kubernetes.Endpoint.VIP != "" && len(state.ControlPlanes(p.nodesTo(change.Create, change.Update))) > 0 {
		p.always(CheckVIP)
	}
}

// downThoughRunning reports whether Kubernetes is down for no reason that starting a VM could fix.
func (p *planner) downThoughRunning() bool {
	return p.KubeErr != nil && p.Bootstrapped() &&
		!slices.ContainsFunc(state.ControlPlanes(p.Nodes), func(n *state.Node) bool { return n.VM != nil && !n.Running && !n.KeptOff() })
}

// imagesFor returns the downloads that the nodes of steps boot from.
func (p *planner) imagesFor(steps []change.Step) []change.Step {
	return lists.Filter(p.stepsOf(change.Image, change.Create), func(image change.Step) bool {
		return slices.ContainsFunc(steps, func(s change.Step) bool {
			n := p.Node(s.Name)
			return image.Name == p.want.ImageStep(p.Datacenter, n.Want, cmp.Or(p.plan.Hosts[n.ID], n.Host))
		})
	})
}
