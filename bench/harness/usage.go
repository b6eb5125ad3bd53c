package harness

import (
	"os/exec"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// ownCPU is the CPU time of this process and of the children it has waited for.
func ownCPU() time.Duration {
	var total int64
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage) // fails only for an unknown who
		total += usage.Utime.Nano() + usage.Stime.Nano()
	}
	return time.Duration(total)
}

// treeCPU is the CPU time of running processes and their descendants.
func treeCPU(pids ...int) time.Duration {
	var seconds float64
	for _, pid := range pids {
		for _, p := range tree(&process.Process{Pid: int32(pid)}) {
			if times, err := p.Times(); err == nil {
				seconds += times.User + times.System
			}
		}
	}
	return time.Duration(seconds * float64(time.Second))
}

// ResidentMiB is the resident memory of a running process and its descendants.
func ResidentMiB(pid int) (float64, error) {
	var bytes uint64
	for _, p := range tree(&process.Process{Pid: int32(pid)}) {
		memory, err := p.MemoryInfo()
		if err != nil {
			return 0, err
		}
		bytes += memory.RSS
	}
	return float64(bytes) / (1 << 20), nil
}

// PeakMiB runs cmd and returns the most resident memory that it was seen with.
// It samples, because on Linux a child's own record starts at its parent's size.
func PeakMiB(cmd *exec.Cmd) (float64, error) {
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	p, done := &process.Process{Pid: int32(cmd.Process.Pid)}, make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	var peak uint64
	// Often at first, since some commands are over in a few milliseconds.
	for pause := 250 * time.Microsecond; ; pause = min(pause+pause/4, 5*time.Millisecond) {
		select {
		case err := <-done:
			return float64(peak) / (1 << 20), err
		case <-time.After(pause):
			if memory, err := p.MemoryInfo(); err == nil {
				peak = max(peak, memory.RSS)
			}
		}
	}
}

func tree(p *process.Process) []*process.Process {
	all := []*process.Process{p}
	children, _ := p.Children() // having none is an error to gopsutil
	for _, child := range children {
		all = append(all, tree(child)...)
	}
	return all
}

// isErlang tells a broker on this machine from one in a container or elsewhere,
// whose process id means nothing here.
func isErlang(pid int) bool {
	name, _ := (&process.Process{Pid: int32(pid)}).Name()
	return name == "beam.smp"
}
