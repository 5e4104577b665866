package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

// host is what the tests of one binary share.
type host struct {
	// root is the repository's folder, and scratch one that goes with the binary.
	root, scratch string
	// group is the process group that all children join.
	group int
	// lifeline is never written to. The system closes it when the binary ends, however that happens.
	lifeline *os.File
}

var theHost = sync.OnceValues(func() (*host, error) {
	h := &host{}
	var err error
	if h.root, err = findRoot(); err != nil {
		return nil, err
	}
	if h.scratch, err = os.MkdirTemp("", "shunt-test-"); err != nil {
		return nil, err
	}
	// OpenSearch may run as another user, who must be able to reach its folder.
	if err := os.Chmod(h.scratch, 0o711); err != nil {
		return nil, err
	}
	return h, h.startWatchers()
})

// startWatchers starts two shells that wait for the lifeline to close. One then
// kills the children's group, which it leads, and the other removes the scratch
// folder. Unlike a test's cleanup, that also works after a panic or a timeout.
func (h *host) startWatchers() error {
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer watched.Close()
	h.lifeline = lifeline
	killer := exec.Command("sh", "-c", `trap "" HUP; read _; kill -9 0`)
	sweeper := exec.Command("sh", "-c", `read _; sleep 0.2; rm -rf "$0"`, h.scratch)
	for _, cmd := range []*exec.Cmd{killer, sweeper} {
		cmd.Stdin, cmd.SysProcAttr = watched, &syscall.SysProcAttr{Setpgid: true}
		if err := cmd.Start(); err != nil {
			return err
		}
	}
	h.group = killer.Process.Pid
	return nil
}

func getHost(t testing.TB) *host {
	t.Helper()
	h, err := theHost()
	check(t, err)
	return h
}

// command returns a command whose process cannot outlive the test binary.
func (h *host) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: h.group}
	return cmd
}

func findRoot() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.work")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("the tests must run inside the repository"), err)
}

// Root returns the repository's folder.
func Root(t testing.TB) string {
	t.Helper()
	return getHost(t).root
}

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("SHUNT_BIN"); path != "" {
		return exec.LookPath(path)
	}
	h, err := theHost()
	if err != nil {
		return "", err
	}
	services, path := filepath.Join(h.root, "services"), filepath.Join(h.scratch, "shunt")
	// go test reuses a result unless something that the test opened has changed,
	// and it doesn't see what the compiler opens.
	if err := filepath.WalkDir(services, func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
		return "", err
	}
	cmd := h.command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "./cmd/shunt")
	cmd.Dir = services
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building shunt: %w\n%s", err, out)
	}
	return path, nil
})

// Binary returns the path of the shunt binary, which is built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	check(t, err)
	return path
}

// claims holds a locked file for each port handed out, until the binary ends.
var claims sync.Map

// FreeAddr returns a loopback address that no other test gets, in this binary or
// another. It stays free while its server restarts, because it lies below the
// ports that the system gives to outgoing connections.
func FreeAddr(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(os.TempDir(), fmt.Sprint("shunt-test-ports-", os.Getuid()))
	check(t, os.MkdirAll(dir, 0o700))
	for range 1000 {
		port := fmt.Sprint(20_000 + rand.IntN(10_000))
		claim, err := os.Create(filepath.Join(dir, port))
		check(t, err)
		if syscall.Flock(int(claim.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			if addr := "127.0.0.1:" + port; canListen(addr) {
				claims.Store(port, claim)
				return addr
			}
		}
		_ = claim.Close()
	}
	t.Fatal("found no free port")
	return ""
}

func canListen(addr string) bool {
	// A child forked meanwhile would hold the socket open until it execs.
	forking.Lock()
	defer forking.Unlock()
	listener, err := net.Listen("tcp", addr)
	return err == nil && listener.Close() == nil
}

// forking is held while a Process starts.
var forking sync.Mutex

// ReleasedBinary builds the shunt binary of one of the repository's commits, and returns its path.
func ReleasedBinary(t testing.TB, commit string) string {
	t.Helper()
	h, dir := getHost(t), t.TempDir()
	const script = `git archive "$1" go.work go.work.sum gen services | tar -x -C "$2" && cd "$2" && go build -buildvcs=false -ldflags=-w -o shunt ./services/cmd/shunt`
	cmd := h.command("sh", "-c", script, "sh", commit, dir)
	cmd.Dir = h.root
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building commit %s, which needs the repository's history: %v\n%s", commit, err, out)
	}
	return filepath.Join(dir, "shunt")
}
