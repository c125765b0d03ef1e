//go:build !linux

package storagehost

import "syscall"

func endWithParent() *syscall.SysProcAttr { return nil }
