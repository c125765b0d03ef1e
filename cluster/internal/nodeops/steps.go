package nodeops

import (
	"github.com/kubepve/kubepve/progress"
)

// The steps that events name. Package cluster describes them.
const (
	StepDownload     progress.Step = "download"
	StepCreate       progress.Step = "create"
	StepStart        progress.Step = "start"
	StepAddress      progress.Step = "address"
	StepInstall      progress.Step = "install"
	StepBootstrap    progress.Step = "bootstrap"
	StepAPI          progress.Step = "api"
	StepJoin         progress.Step = "join"
	StepLock         progress.Step = "lock"
	StepVMLock       progress.Step = "vm-lock"
	StepBackUp       progress.Step = "backup"
	StepGate         progress.Step = "gate"
	StepDrain        progress.Step = "drain"
	StepDrainBlocked progress.Step = "drain-blocked"
	StepConfigure    progress.Step = "configure"
	StepUpgrade      progress.Step = "upgrade"
	StepStop         progress.Step = "stop"
	StepHealth       progress.Step = "health"
	StepLeave        progress.Step = "leave"
	StepDelete       progress.Step = "delete"
	StepRestore      progress.Step = "restore"
)
