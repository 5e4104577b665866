package chaos

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// The services log in as their own user, so that a fault can lock them out while the test can still read Redis.
const redisUser, redisPassword = "shunt", "chaos"

// masterName is the name under which testbed.StartSentinel monitors the master.
const masterName = "shunt"

// Redis is one server, or a master and a replica under a Sentinel.
type Redis struct {
	t       testing.TB
	current atomic.Pointer[testbed.Server]
	// client dials whichever server is the master.
	client            *redis.Client
	replica, sentinel *testbed.Server
}

func startRedis(t testing.TB, withSentinel bool) *Redis {
	logging.Disable()
	start := func() *testbed.Server {
		return testbed.StartRedis(t, "--repl-diskless-sync-delay", "0", "--user", redisUser, "on", ">"+redisPassword, "~*", "&*", "+@all")
	}
	r := &Redis{t: t}
	r.current.Store(start())
	r.client = redis.NewClient(&redis.Options{ReadTimeout: testbed.Patience, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, r.master().Addr)
	}})
	t.Cleanup(func() { _ = r.client.Close() })
	if withSentinel {
		r.replica = start()
		r.syncReplica()
		// A failover loses writes, so Sentinel must not start a failover merely because the machine is busy.
		r.sentinel = testbed.StartSentinel(t, r.master(), "sentinel down-after-milliseconds "+masterName+" "+anHourInMillis)
	}
	return r
}

const anHourInMillis = "3600000"

func (r *Redis) master() *testbed.Server { return r.current.Load() }

// url returns redis.url for a service replica that uses link. With Sentinel, only the connection
// to Sentinel goes over the link, because Sentinel gives clients the master's real address.
func (r *Redis) url(link *Link) string {
	if r.sentinel != nil {
		return fmt.Sprintf("redis://%s/0?master_name=%s&username=%s&password=%s", link.Via(r.sentinel.Addr), masterName, redisUser, redisPassword)
	}
	return fmt.Sprintf("redis://%s:%s@%s/0", redisUser, redisPassword, link.Via(r.master().Addr))
}

// OtherDatabaseURL returns the URL of an empty database on the master.
func (r *Redis) OtherDatabaseURL() string { return "redis://" + r.master().Addr + "/1" }

// do repeats a command until it succeeds.
func (r *Redis) do(server *testbed.Server, args ...any) (reply any) {
	r.t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: 2, ReadTimeout: testbed.Patience})
	defer client.Close()
	testbed.Eventually(r.t, fmt.Sprint("Redis to take ", args), func() (err error) {
		reply, err = client.Do(r.t.Context(), args...).Result()
		return err
	})
	return reply
}

// syncReplica makes the replica a copy of the master.
func (r *Redis) syncReplica() {
	host, port, _ := net.SplitHostPort(r.master().Addr)
	r.do(r.replica, "REPLICAOF", host, port)
	r.do(r.replica, "CLIENT", "KILL", "TYPE", "normal") // Sentinel also closes a new replica's client connections.
	testbed.Eventually(r.t, "the replica to catch up", func() error {
		if info := fmt.Sprint(r.do(r.replica, "INFO", "replication")); !strings.Contains(info, "master_link_status:up") {
			return fmt.Errorf("it says %s", info)
		}
		return nil
	})
}

// RefusePassword locks the services out.
func (r *Redis) RefusePassword() (undo func()) {
	r.do(r.master(), "ACL", "SETUSER", redisUser, "resetpass", ">another")
	r.do(r.master(), "CLIENT", "KILL", "USER", redisUser)
	return func() { r.do(r.master(), "ACL", "SETUSER", redisUser, "resetpass", ">"+redisPassword) }
}

// RunOutOfMemory makes Redis refuse writes.
func (r *Redis) RunOutOfMemory() (undo func()) {
	r.do(r.master(), "CONFIG", "SET", "maxmemory", "1")
	return func() { r.do(r.master(), "CONFIG", "SET", "maxmemory", "0") }
}

// ShutDown stops Redis with all its data saved.
func (r *Redis) ShutDown() (undo func()) {
	r.do(r.master(), "CONFIG", "SET", "save", "3600 1")
	r.master().Stop()
	return r.restart
}

func (r *Redis) restart() {
	r.master().Start()
	r.master().WaitReady()
}

// Wipe removes every key.
func (r *Redis) Wipe() { r.do(r.master(), "FLUSHALL") }

func (r *Redis) snapshotFile() string { return filepath.Join(r.master().Dir, "dump.rdb") }

// Snapshot returns the data as it is now.
func (r *Redis) Snapshot() []byte {
	r.do(r.master(), "SAVE")
	snapshot, err := os.ReadFile(r.snapshotFile())
	must(r.t, err)
	return snapshot
}

// RestartFrom kills Redis and starts it with a snapshot's data.
func (r *Redis) RestartFrom(snapshot []byte) {
	r.master().Kill()
	must(r.t, os.WriteFile(r.snapshotFile(), snapshot, 0o600))
	r.restart()
}

// CrashMaster kills the master while its replica lags. It returns once the replica is the
// master, and the old master is its replica.
func (r *Redis) CrashMaster(lag time.Duration) {
	r.syncReplica()
	old := r.master()
	r.replica.Pause()
	r.do(old, "CLIENT", "KILL", "TYPE", "replica")
	time.Sleep(lag)
	old.Kill()
	r.replica.Resume()
	r.do(r.sentinel, "SENTINEL", "SET", masterName, "down-after-milliseconds", "1000")
	r.awaitPromotion()
	r.do(r.sentinel, "SENTINEL", "SET", masterName, "down-after-milliseconds", anHourInMillis)
	old.Start()
	old.WaitReady()
	r.syncReplica()
}

// FailOver has Sentinel promote the replica. The old master accepts writes for a while
// longer, and those writes are lost.
func (r *Redis) FailOver() {
	r.syncReplica()
	r.do(r.sentinel, "SENTINEL", "FAILOVER", masterName)
	r.awaitPromotion()
	r.syncReplica()
}

func (r *Redis) awaitPromotion() {
	_, port, _ := net.SplitHostPort(r.replica.Addr)
	testbed.Eventually(r.t, "Sentinel to promote the replica", func() error {
		if state := fmt.Sprint(r.do(r.sentinel, "SENTINEL", "MASTER", masterName)); !strings.Contains(state, " port "+port) {
			return fmt.Errorf("it says %s", state)
		}
		return nil
	})
	r.replica = r.current.Swap(r.replica)
}
