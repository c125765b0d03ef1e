package snapshot

import "github.com/kubepve/kubepve/progress"

// The steps that events name, in the order of a restore.
const (
	// StepPrepare takes the journal, and does what needs no pod stopped.
	StepPrepare progress.Step = "prepare"
	// StepFence waits until the API server refuses new pods.
	StepFence progress.Step = "fence"
	// StepStop deletes a pod.
	StepStop progress.Step = "stop"
	// StepDetach waits until nothing holds the volume.
	StepDetach progress.Step = "detach"
	// StepSwap puts a snapshot in the volume's place.
	StepSwap progress.Step = "swap"
	// StepStart waits for the pods.
	StepStart progress.Step = "start"
	// StepRollBack follows a failure, and is the first step of an abort.
	StepRollBack progress.Step = "roll-back"

	// StepCopy and StepBind make a new claim from a snapshot.
	StepCopy progress.Step = "copy"
	StepBind progress.Step = "bind"
)
