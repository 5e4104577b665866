package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

// testBinary holds the state that all tests of one test binary share.
type testBinary struct {
	// root is the repository's folder. tempDir is a folder that is removed when the test binary ends.
	root, tempDir string
	// group is the process group that all children join.
	group int
	// exitPipe is never written to. The operating system closes the pipe when the test binary
	// ends, for whatever reason.
	exitPipe *os.File
}

var initTestBinary = sync.OnceValues(func() (*testBinary, error) {
	h := &testBinary{}
	var err error
	if h.root, err = findRoot(); err != nil {
		return nil, err
	}
	if h.tempDir, err = os.MkdirTemp("", "shunt-test-"); err != nil {
		return nil, err
	}
	// OpenSearch may run as another user, who must be able to reach its folder.
	if err := os.Chmod(h.tempDir, 0o711); err != nil {
		return nil, err
	}
	return h, h.startWatchers()
})

// startWatchers starts two shells that wait for exitPipe to close. The first shell leads the
// children's process group, and then kills that group. The second shell removes tempDir.
// Unlike a test's cleanup, this also works after a panic or a timeout.
func (bin *testBinary) startWatchers() error {
	watched, exitPipe, err := os.Pipe()
	if err != nil {
		return err
	}
	defer watched.Close()
	bin.exitPipe = exitPipe
	killer := exec.Command("sh", "-c", `trap "" HUP; read _; kill -9 0`)
	cleaner := exec.Command("sh", "-c", `read _; sleep 0.2; rm -rf "$0"`, bin.tempDir)
	for _, cmd := range []*exec.Cmd{killer, cleaner} {
		cmd.Stdin, cmd.SysProcAttr = watched, &syscall.SysProcAttr{Setpgid: true}
		if err := cmd.Start(); err != nil {
			return err
		}
	}
	bin.group = killer.Process.Pid
	return nil
}

func getTestBinary(t testing.TB) *testBinary {
	t.Helper()
	bin, err := initTestBinary()
	check(t, err)
	return bin
}

// command returns a command whose process cannot outlive the test binary.
func (bin *testBinary) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: bin.group}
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
	return getTestBinary(t).root
}

// buildShunt returns the path of the shunt binary: $SHUNT_BIN if that is set, or else a
// binary that the first call builds.
var buildShunt = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("SHUNT_BIN"); path != "" {
		return exec.LookPath(path)
	}
	h, err := initTestBinary()
	if err != nil {
		return "", err
	}
	services, path := filepath.Join(h.root, "services"), filepath.Join(h.tempDir, "shunt")
	// go test reuses a cached result unless a file or folder that the test opened has changed. It
	// doesn't see the files that the compiler opens, so the test walks the source tree itself.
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
	path, err := buildShunt()
	check(t, err)
	return path
}

// ReleasedBinary builds the shunt binary of one of the repository's commits, and returns its path.
func ReleasedBinary(t testing.TB, commit string) string {
	t.Helper()
	bin, dir := getTestBinary(t), t.TempDir()
	const script = `git archive "$1" go.work go.work.sum gen services | tar -x -C "$2" && cd "$2" && go build -buildvcs=false -ldflags=-w -o shunt ./services/cmd/shunt`
	cmd := bin.command("sh", "-c", script, "sh", commit, dir)
	cmd.Dir = bin.root
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building commit %s, which needs the repository's history: %v\n%s", commit, err, out)
	}
	return filepath.Join(dir, "shunt")
}
