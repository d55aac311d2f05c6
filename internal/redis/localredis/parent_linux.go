package localredis

import "syscall"

// dieWithParent also gives the server its own process group, so that Ctrl-C reaches only us.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
