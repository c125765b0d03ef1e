package cluster

import (
	"github.com/kubepve/kubepve/cluster/internal/nodeops"
)

// The steps that events name. Those of a token or an add-on name its [change.Kind].
const (
	StepDownload     = nodeops.StepDownload     // has a host fetch the boot image
	StepCreate       = nodeops.StepCreate       // creates a VM
	StepStart        = nodeops.StepStart        // starts a VM
	StepAddress      = nodeops.StepAddress      // waits for a new node's address
	StepInstall      = nodeops.StepInstall      // installs Talos
	StepBootstrap    = nodeops.StepBootstrap    // starts etcd
	StepAPI          = nodeops.StepAPI          // waits for the Kubernetes API
	StepJoin         = nodeops.StepJoin         // waits for a node to be in etcd and Kubernetes
	StepLock         = nodeops.StepLock         // waits for another run to finish
	StepVMLock       = nodeops.StepVMLock       // waits for Proxmox to unlock a VM, as after a backup
	StepBackUp       = nodeops.StepBackUp       // backs etcd up
	StepGate         = nodeops.StepGate         // waits until a node may be disturbed
	StepDrain        = nodeops.StepDrain        // moves a node's pods and volumes away
	StepDrainBlocked = nodeops.StepDrainBlocked // waits for a disruption budget
	StepConfigure    = nodeops.StepConfigure    // applies a machine config
	StepUpgrade      = nodeops.StepUpgrade      // upgrades Talos or a part of Kubernetes
	StepStop         = nodeops.StepStop         // shuts a VM down, or reboots it
	StepHealth       = nodeops.StepHealth       // waits for a node to be healthy again
	StepLeave        = nodeops.StepLeave        // takes a member out of etcd
	StepDelete       = nodeops.StepDelete       // deletes a VM
	StepRestore      = nodeops.StepRestore      // erases or recovers etcd
)
