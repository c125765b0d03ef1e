package snapshot

import (
	"github.com/kubepve/kubepve/progress"
	"github.com/kubepve/kubepve/snapshot/internal/offline"
)

// The steps that events name, in the order of a restore.
const (
	// StepPrepare takes the journal, and does what needs no pod stopped.
	StepPrepare = offline.StepPrepare
	// StepFence waits until the API server refuses new pods.
	StepFence = offline.StepFence
	// StepStop deletes a pod.
	StepStop = offline.StepStop
	// StepDetach waits until nothing holds the volume.
	StepDetach = offline.StepDetach
	// StepSwap puts a snapshot in the volume's place.
	StepSwap progress.Step = "swap"
	// StepStart waits for the pods.
	StepStart = offline.StepStart
	// StepRollBack follows a failure, and is the first step of an abort.
	StepRollBack = offline.StepRollBack

	// StepSnapshot takes a snapshot, and StepPause does so with a VM paused.
	StepSnapshot progress.Step = "snapshot"
	StepPause    progress.Step = "pause"
	// StepCopy and StepBind make a new claim from a snapshot.
	StepCopy progress.Step = "copy"
	StepBind progress.Step = "bind"

	// The events of these count bytes.
	//
	// StepExport reads a snapshot.
	StepExport progress.Step = "export"
	// StepUpload copies a snapshot into an archive.
	StepUpload progress.Step = "upload"
	// StepDownload writes a backup, or a snapshot from elsewhere, to a host.
	StepDownload progress.Step = "download"
	// StepSend copies a volume, or what has changed in it, to where it moves.
	StepSend progress.Step = "send"
)
