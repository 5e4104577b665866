package testbed

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
)

// portLocks holds a locked file for each port that FreeAddr has returned, until the test binary ends.
var portLocks sync.Map

// FreeAddr returns a loopback address that no other test gets, in this test binary or
// another. The port stays free while its server restarts, because it lies below the ports
// that the operating system gives to outgoing connections.
func FreeAddr(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(os.TempDir(), fmt.Sprint("shunt-test-ports-", os.Getuid()))
	check(t, os.MkdirAll(dir, 0o700))
	for range 1000 {
		port := fmt.Sprint(20_000 + rand.IntN(10_000))
		lockFile, err := os.Create(filepath.Join(dir, port))
		check(t, err)
		if syscall.Flock(int(lockFile.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			if addr := "127.0.0.1:" + port; canListen(addr) {
				portLocks.Store(port, lockFile)
				return addr
			}
		}
		_ = lockFile.Close()
	}
	t.Fatal("found no free port")
	return ""
}

func canListen(addr string) bool {
	// A child forked meanwhile would hold the socket open until it execs.
	forkMu.Lock()
	defer forkMu.Unlock()
	listener, err := net.Listen("tcp", addr)
	return err == nil && listener.Close() == nil
}

// forkMu is held while a Process starts, and while canListen has a socket open.
var forkMu sync.Mutex
