//go:build !linux

package storetest

import "syscall"

func attributes(bool) *syscall.SysProcAttr { return nil }
