package testbed

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// Process is a program that can be started, signalled and started again. Its
// output, over all runs, goes to one log. Only one goroutine may use it at a time.
type Process struct {
	Name string
	// Args and Env (added to the test's own) may be changed between runs.
	Args, Env []string

	t         testing.TB
	path, log string
	cmd       *exec.Cmd
	// exited is closed once the latest run has ended.
	exited chan struct{}
	// logStart is where the latest run's output begins.
	logStart int
	// earlierCPU is the CPU time of the runs before the latest run.
	earlierCPU time.Duration
	peak       int64
}

// NewProcess prepares a program without starting it. It is killed when the test ends.
func NewProcess(t testing.TB, name, path string, args ...string) *Process {
	t.Helper()
	p := newProcess(t, name, path, args...)
	testProcesses.Lock()
	defer testProcesses.Unlock()
	testProcesses.by[t] = append(testProcesses.by[t], p)
	t.Cleanup(func() {
		showLogs(t)
		if p.Running() {
			p.Kill()
		}
	})
	return p
}

// testProcesses lists each test's processes, for showLogs.
var testProcesses = struct {
	sync.Mutex
	by map[testing.TB][]*Process
}{by: map[testing.TB][]*Process{}}

// showLogs prints the logs of all processes of a failed test, once. It runs before the first
// process is killed, because that kill would add unrelated errors to the other logs.
func showLogs(t testing.TB) {
	if !t.Failed() {
		return
	}
	testProcesses.Lock()
	processes := testProcesses.by[t]
	delete(testProcesses.by, t)
	testProcesses.Unlock()
	for _, p := range processes {
		if p.Running() {
			t.Logf("log of %s (running):\n%s", p.Name, tail(p.Log(), 40))
		} else if p.cmd != nil {
			t.Logf("log of %s (%v):\n%s", p.Name, p.cmd.ProcessState, tail(p.Log(), 40))
		}
	}
}

func newProcess(t testing.TB, name, path string, args ...string) *Process {
	t.Helper()
	log, err := os.CreateTemp(getTestBinary(t).tempDir, "*.log")
	check(t, err)
	check(t, log.Close())
	return &Process{Name: name, Args: args, t: t, path: path, log: log.Name()}
}

func tail(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "")
}

// Start runs the program, and doesn't wait for it to be ready.
func (p *Process) Start() {
	p.t.Helper()
	if p.Running() {
		p.t.Fatalf("%s is already running", p.Name)
	}
	p.earlierCPU, p.logStart = p.Usage().CPU, len(p.Log())
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_APPEND, 0)
	check(p.t, err)
	defer log.Close()
	cmd := getTestBinary(p.t).command(p.path, p.Args...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), p.Env...)
	forkMu.Lock()
	err = cmd.Start()
	forkMu.Unlock()
	check(p.t, err)
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		close(exited)
	}()
}

// Running reports whether the program has started and not ended. A paused program counts as running.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the process id of the latest run.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal to the program if it is running.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if !p.Running() {
		return
	}
	p.Usage() // Record the peak memory, which can't be read once the process has ended.
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		check(p.t, err)
	}
}

// Wait returns the exit code once the program has ended, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	if p.cmd == nil {
		p.t.Fatalf("%s was never started", p.Name)
	}
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("waited %v for %s to end", Patience, p.Name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the program with SIGKILL.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Stop ends the program with SIGTERM and returns its exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Pause freezes the program with SIGSTOP.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume lets a paused program go on.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Log returns all that the program has written, in all its runs.
func (p *Process) Log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.log)
	check(p.t, err)
	return string(text)
}

// WaitForLog waits until the latest run has written text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%s to log %q", p.Name, text), func() error {
		running, log := p.Running(), p.Log()[p.logStart:]
		if strings.Contains(log, text) {
			return nil
		}
		if !running {
			p.t.Fatalf("%s ended without logging %q:\n%s", p.Name, text, tail(log, 40))
		}
		return errors.New("it has not")
	})
}

// Usage is the CPU time and memory that a program has used. The usage of a running program is
// read from /proc. So on systems other than Linux, only the CPU time of ended runs is known.
type Usage struct {
	// CPU is user and system time, over all runs.
	CPU time.Duration
	// Memory is the current resident size, and PeakMemory the highest resident size of any run, in bytes.
	Memory, PeakMemory int64
}

// Usage returns the cost so far.
func (p *Process) Usage() Usage {
	usage := Usage{CPU: p.earlierCPU}
	if p.Running() {
		// rusage is not used, because its peak starts at the size of the test binary that forked the child.
		proc, _ := procfs.NewProc(p.cmd.Process.Pid)
		if proc.PID != 0 {
			stat, _ := proc.Stat()
			status, _ := proc.NewStatus()
			usage.CPU += time.Duration(stat.CPUTime() * float64(time.Second))
			usage.Memory, p.peak = int64(status.VmRSS), max(p.peak, int64(status.VmHWM))
		}
	} else if p.cmd != nil {
		usage.CPU += p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
	}
	usage.PeakMemory = p.peak
	return usage
}

// SharedMemory returns a running program's resident size minus its proportional size, in bytes. That is the share
// of its pages that counts for other programs which map the same pages. The result is 0 where there is no /proc.
func (p *Process) SharedMemory() int64 {
	proc, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		return 0
	}
	pages, _ := proc.ProcSMapsRollup()
	return int64(pages.Rss - pages.Pss)
}

// Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// RunShunt runs the shunt binary with these arguments, and waits for it to end.
func RunShunt(t testing.TB, args ...string) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := getTestBinary(t).command(Binary(t), args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	check(t, cmd.Start())
	timer := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	_ = cmd.Wait() // The outcome is in cmd.ProcessState.
	if !timer.Stop() {
		t.Fatalf("waited %v for shunt %q to end:\n%s%s", Patience, args, &stdout, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}
