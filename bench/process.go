package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// usage is what a process cost.
type usage struct {
	CPU, Wall time.Duration // CPU is user and system time, on all cores
	PeakBytes int64
}

func (u usage) peakMiB() float64 { return float64(u.PeakBytes) / (1 << 20) }

// Linux counts a parent's peak memory towards its child's. So a fresh, small copy of this
// program starts the child, and measures it; this variable tells the copy so.
const measureVariable = "KEYTAMER_BENCH_MEASURE"

// exec runs a command to its end, which must be a success, and discards its output.
func (b *bench) exec(command ...string) usage { return b.execTo(nil, command...) }

// execTo is exec with a place for the command's standard output.
func (b *bench) execTo(stdout io.Writer, command ...string) (u usage) {
	self := must(os.Executable())
	report, reportWriter, err := os.Pipe()
	check(err)
	defer report.Close()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(b.ctx, self, command...)
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), measureVariable+"=1"), []*os.File{reportWriter}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = stdout, &stderr, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err = cmd.Run()
	check(reportWriter.Close())
	require(err == nil, "run %s: %w\n%s", strings.Join(command, " "), err, &stderr)
	check(json.NewDecoder(report).Decode(&u))
	return u
}

func measureChild(command []string) (exitCode int) {
	syscall.CloseOnExec(3)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), measureVariable+"="), os.Stdout, os.Stderr
	start := time.Now()
	err := cmd.Run()
	if err == nil {
		state := cmd.ProcessState
		u := usage{CPU: state.UserTime() + state.SystemTime(), Wall: time.Since(start), PeakBytes: state.SysUsage().(*syscall.Rusage).Maxrss}
		if runtime.GOOS != "darwin" {
			u.PeakBytes <<= 10
		}
		err = json.NewEncoder(os.NewFile(3, "report")).Encode(u)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// inTurn runs the commands one after another, -rounds times over. It returns
// each one's median times and its highest peak of memory.
func (b *bench) inTurn(commands ...[]string) []usage {
	cpu, wall := make([][]time.Duration, len(commands)), make([][]time.Duration, len(commands))
	usages := make([]usage, len(commands))
	for range max(*roundsFlag, 1) {
		for i, command := range commands {
			u := b.exec(command...)
			cpu[i], wall[i] = append(cpu[i], u.CPU), append(wall[i], u.Wall)
			usages[i] = usage{median(cpu[i]), median(wall[i]), max(usages[i].PeakBytes, u.PeakBytes)}
		}
	}
	return usages
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
