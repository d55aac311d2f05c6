//go:build !linux

package localredis

import "syscall"

// DieWithParent returns nil, as only Linux can kill a child when its parent ends.
func DieWithParent() *syscall.SysProcAttr { return nil }
