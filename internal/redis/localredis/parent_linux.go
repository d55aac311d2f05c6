package localredis

import "syscall"

// DieWithParent returns the attributes of a child that is killed when this process ends.
// They also give it its own process group, so that Ctrl-C reaches only us.
func DieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
