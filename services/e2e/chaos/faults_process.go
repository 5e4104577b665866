package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func (r *Rig) processFaults() []Fault {
	faults := []Fault{
		{"kill several", func(rng *rand.Rand) {
			all := r.Pipeline.Replicas()
			rng.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
			r.Kill(rng, all[:2+rng.IntN(len(all)-2)]...)
		}},
		{"kill all", func(rng *rand.Rand) { r.Kill(rng, r.Pipeline.Replicas()...) }},
		{"kill ingest until its partitions move", func(rng *rand.Rand) {
			r.busyReplica(rng, testbed.Ingest).Kill()
			r.outlastTimeouts()
			r.Pipeline.Start()
		}},
		{"replicas leave and join", func(rng *rand.Rand) {
			for _, service := range testbed.Services {
				r.Stop(Pick(rng, r.Pipeline.Replicas(service)...))
			}
			Linger(rng, 2*time.Second)
			r.Pipeline.Start()
		}},
		{"two ingests with one name", r.twinIngest},
	}
	for _, service := range testbed.Services {
		faults = append(faults,
			Fault{"kill " + service, func(rng *rand.Rand) { r.Kill(rng, r.busyReplica(rng, service)) }},
			Fault{"freeze " + service, func(rng *rand.Rand) { r.freeze(r.busyReplica(rng, service)) }})
	}
	for _, step := range transactionSteps {
		faults = append(faults, Fault{"kill publisher at " + step.Name(), func(rng *rand.Rand) {
			trap := TrapRequest(r.publishersToKafka(), r.transactional(step, ""))
			r.Kill(rng, r.sender(trap.Wait(r.t)))
			trap.Release()
		}})
	}
	return faults
}

var transactionSteps = []kmsg.Key{kmsg.Produce, kmsg.TxnOffsetCommit, kmsg.EndTxn}

func (r *Rig) publishersToKafka() []*Link { return r.LinksOf(testbed.Publisher, toKafka) }

// transactional matches a step of a transaction for the named ingest, or for any.
func (r *Rig) transactional(step kmsg.Key, ingest string) func([]byte) bool {
	return KafkaRequest(step, r.transactionalID(ingest))
}

func (r *Rig) transactionalID(ingest string) string { return "shunt." + r.Pipeline.Name + "." + ingest }

// Kill ends replicas with SIGKILL, and soon starts them again.
func (r *Rig) Kill(rng *rand.Rand, replicas ...*testbed.Replica) {
	for _, replica := range replicas {
		r.Note("killing %s", replica.Name)
		replica.Kill()
	}
	Linger(rng, time.Second)
	r.Pipeline.Start()
}

// outlastTimeouts waits until Kafka has given up on a silent member and its transaction.
func (r *Rig) outlastTimeouts() { time.Sleep(r.session + 2*time.Second) }

func (r *Rig) freeze(replica *testbed.Replica) {
	r.Note("freezing %s", replica.Name)
	replica.Pause()
	r.outlastTimeouts()
	replica.Resume()
}

func (r *Rig) twinIngest(rng *rand.Rand) {
	r.AwaitBalance()
	first := Pick(rng, r.Pipeline.Replicas(testbed.Ingest)...)
	text, err := os.ReadFile(first.Args[2])
	must(r.t, err)
	file := filepath.Join(r.t.TempDir(), "twin.yaml")
	elsewhere := strings.NewReplacer(first.Addr, testbed.FreeAddr(r.t), first.HTTP, testbed.FreeAddr(r.t))
	must(r.t, os.WriteFile(file, []byte(elsewhere.Replace(string(text))), 0o600))
	twin := testbed.NewProcess(r.t, "twin of "+first.Name, testbed.Binary(r.t), testbed.Ingest, "-c", file)
	twin.Start()
	// The first one ends, unless an earlier fault left a JoinGroup of its own unanswered.
	loser := twin
	testbed.Eventually(r.t, "one of the two to end", func() error {
		if !first.Running() {
			loser = first.Process
		} else if twin.Running() {
			return errors.New("both run")
		}
		return nil
	})
	if loser.WaitForLog("another ingest joined"); loser.Wait() != 1 {
		r.t.Fatalf("%s ended with code %d when another took its name", loser.Name, loser.Wait())
	}
	Linger(rng, time.Second)
	twin.Stop()
	r.Pipeline.Start()
}

// staleFaults make sure that a replica which has been replaced really tries to write.
func (r *Rig) staleFaults() []Fault {
	faults := []Fault{
		{"freeze publisher in a transaction", func(rng *rand.Rand) {
			trap := TrapReply(r.publishersToKafka(), r.transactional(Pick(rng, transactionSteps...), ""))
			publisher := r.sender(trap.Wait(r.t))
			publisher.Pause()
			trap.Release()
			r.freeze(publisher)
		}},
		{"stale ingest commits", r.staleCommit},
	}
	if !r.Setup.Sentinel {
		faults = append(faults, Fault{"stale publisher writes to Redis", r.staleWrite})
	}
	return faults
}

// staleCommit lets an ingest's transaction go on once the other ingest has read the marks of its partitions.
func (r *Rig) staleCommit(rng *rand.Rand) {
	r.AwaitBalance()
	ingests, i := r.Pipeline.Replicas(testbed.Ingest), rng.IntN(replicas)
	stale, heir := ingests[i], ingests[1-i]
	had := len(r.Status(heir).Partitions)
	trap := TrapRequest(r.publishersToKafka(), r.transactional(kmsg.TxnOffsetCommit, stale.Name))
	trap.Wait(r.t)
	stale.Pause()
	// Its session would last as long as its transaction. This ends it sooner.
	_, err := r.Admin.LeaveGroup(r.t.Context(), kadm.LeaveGroup(r.Pipeline.Name).InstanceIDs(stale.Name))
	r.Note("froze %s and put it out of the group: %v", stale.Name, err)
	testbed.Eventually(r.t, heir.Name+" to take over", func() error {
		if now := r.Status(heir).Partitions; len(now) <= had || now[0].GetOffset() == 0 {
			return fmt.Errorf("it has %v", now)
		}
		return nil
	})
	trap.Release()
	Linger(rng, time.Second)
	stale.Resume()
}

// staleWrite delivers a dead publisher's rows after the other one has written newer rows.
func (r *Rig) staleWrite(*rand.Rand) {
	rows := func(request []byte) bool {
		return bytes.Contains(request, []byte("multi")) && bytes.Contains(request, []byte(`{"`))
	}
	trap := TrapRequest(r.LinksOf(testbed.Publisher, toRedis), rows)
	r.sender(trap.Wait(r.t)).Kill()
	time.Sleep(2 * time.Second)
	trap.Release()
	r.Pipeline.Start()
}

// RollingRestart restarts every replica in turn, each once the last one serves again.
// It returns the longest time that one took to stop.
func (r *Rig) RollingRestart(rng *rand.Rand, catchUp func()) (longest time.Duration) {
	all := r.Pipeline.Replicas()
	for _, i := range rng.Perm(len(all)) {
		r.Note("restarting %s", all[i].Name)
		began := time.Now()
		r.Stop(all[i])
		longest = max(longest, time.Since(began))
		all[i].Start()
		all[i].WaitForLog("listening")
		catchUp()
	}
	return longest
}

// KillServer returns the fault of killing a server of the test's own, and starting it again.
func KillServer(name string, server *testbed.Server) Fault {
	return Fault{"kill " + name, func(*rand.Rand) {
		server.Kill()
		server.Start()
		server.WaitReady()
	}}
}
