package main

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// cpuSeconds returns the user and system time of a running process, in seconds. It
// reads the process's clock, since /proc counts in steps of 10 ms.
func cpuSeconds(t *standaloneTB, p *testbed.Process) float64 {
	var now unix.Timespec
	// The clock's id is what clock_getcpuclockid(3) computes on Linux.
	if err := unix.ClockGettime(int32(^p.PID()<<3|2), &now); err != nil {
		t.Fatalf("reading the CPU time of %s: %v", p.Name, err)
	}
	return time.Duration(now.Nano()).Seconds()
}

// startCPUMeter returns a function that gives the CPU seconds that each process has used
// since the call of startCPUMeter.
func startCPUMeter(t *standaloneTB, processes ...*testbed.Process) func() []float64 {
	read := func(since []float64) []float64 {
		now := make([]float64, len(processes))
		for i, p := range processes {
			now[i] = cpuSeconds(t, p) - since[i]
		}
		return now
	}
	start := read(make([]float64, len(processes)))
	return func() []float64 { return read(start) }
}

func total(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum
}
