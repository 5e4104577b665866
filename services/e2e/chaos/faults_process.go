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

func (h *Harness) processFaults() []Fault {
	faults := []Fault{
		{"kill several", func(rng *rand.Rand) {
			all := h.Pipeline.Processes()
			rng.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
			h.Kill(rng, all[:2+rng.IntN(max(len(all)-2, 1))]...)
		}},
		{"kill all", func(rng *rand.Rand) { h.Kill(rng, h.Pipeline.Processes()...) }},
		{"kill ingest until its partitions move", func(rng *rand.Rand) {
			h.pickBusyReplica(rng, testbed.Ingest).Kill()
			h.waitPastTimeouts()
			h.Pipeline.Start()
		}},
		{"replicas leave and join", func(rng *rand.Rand) {
			for _, service := range testbed.Services {
				h.Stop(Pick(rng, h.Pipeline.Replicas(service)...))
			}
			SleepUpTo(rng, 2*time.Second)
			h.Pipeline.Start()
		}},
		{"two ingests with one name", h.startDuplicateIngest},
	}
	for _, service := range testbed.Services {
		faults = append(faults,
			Fault{"kill " + service, func(rng *rand.Rand) { h.Kill(rng, h.pickBusyReplica(rng, service)) }},
			Fault{"freeze " + service, func(rng *rand.Rand) { h.freeze(h.pickBusyReplica(rng, service)) }})
	}
	for _, step := range h.transactionSteps {
		faults = append(faults, Fault{"kill publisher at " + step.Name(), func(rng *rand.Rand) {
			hold := HoldRequest(h.publishersToKafka(), h.matchTransactionStep(step, ""))
			h.Kill(rng, h.sender(hold.Wait(h.t)))
			hold.Release()
		}})
	}
	return faults
}

func (h *Harness) publishersToKafka() []*Link { return h.LinksOf(testbed.Publisher, toKafka) }

// matchTransactionStep matches one kind of request in the named ingest's transactions. An
// empty name matches any ingest.
func (h *Harness) matchTransactionStep(step kmsg.Key, ingest string) func([]byte) bool {
	return MatchKafkaRequest(step, h.transactionalID(ingest))
}

func (h *Harness) transactionalID(ingest string) string {
	return "shunt." + h.Pipeline.Name + "." + ingest
}

// Kill ends replicas with SIGKILL, and soon starts them again.
func (h *Harness) Kill(rng *rand.Rand, replicas ...*testbed.Replica) {
	for _, replica := range replicas {
		h.Logf("killing %s", replica.Name)
		replica.Kill()
	}
	SleepUpTo(rng, time.Second)
	h.Pipeline.Start()
}

// waitPastTimeouts waits until Kafka has timed out a silent group member and the member's transaction.
func (h *Harness) waitPastTimeouts() { time.Sleep(h.session + 2*time.Second) }

func (h *Harness) freeze(replica *testbed.Replica) {
	h.Logf("freezing %s", replica.Name)
	replica.Pause()
	h.waitPastTimeouts()
	replica.Resume()
}

// startDuplicateIngest starts a second ingest with the name of a running ingest, and expects one of the two to exit.
func (h *Harness) startDuplicateIngest(rng *rand.Rand) {
	h.AwaitBalance()
	first := Pick(rng, h.Pipeline.Replicas(testbed.Ingest)...)
	text, err := os.ReadFile(first.Args[2])
	must(h.t, err)
	file := filepath.Join(h.t.TempDir(), "twin.yaml")
	elsewhere := strings.NewReplacer(first.Addr, testbed.FreeAddr(h.t), first.HTTP, testbed.FreeAddr(h.t))
	must(h.t, os.WriteFile(file, []byte(elsewhere.Replace(string(text))), 0o600))
	duplicate := testbed.NewProcess(h.t, "twin of "+first.Name, testbed.Binary(h.t), testbed.Ingest, "-c", file)
	duplicate.Start()
	// The first ingest exits, unless an earlier fault left one of its JoinGroup requests without a response.
	exiting := duplicate
	testbed.Eventually(h.t, "one of the two to end", func() error {
		if !first.Running() {
			exiting = first.Process
		} else if duplicate.Running() {
			return errors.New("both run")
		}
		return nil
	})
	if exiting.WaitForLog("another ingest joined"); exiting.Wait() != 1 {
		h.t.Fatalf("%s ended with code %d when another took its name", exiting.Name, exiting.Wait())
	}
	SleepUpTo(rng, time.Second)
	duplicate.Stop()
	h.Pipeline.Start()
}

// staleFaults returns the faults in which a replica tries to write after it has been replaced.
func (h *Harness) staleFaults() []Fault {
	faults := []Fault{
		{"freeze publisher in a transaction", func(rng *rand.Rand) {
			hold := HoldReply(h.publishersToKafka(), h.matchTransactionStep(Pick(rng, h.transactionSteps...), ""))
			publisher := h.sender(hold.Wait(h.t))
			publisher.Pause()
			hold.Release()
			h.freeze(publisher)
		}},
		{"stale ingest commits", h.staleCommit},
	}
	if !h.Setup.Sentinel {
		faults = append(faults, Fault{"stale publisher writes to Redis", h.staleWrite})
	}
	return faults
}

// staleCommit holds an ingest's TxnOffsetCommit until the other ingest has taken over the
// partitions and read their marks. Then it lets the stale transaction continue.
func (h *Harness) staleCommit(rng *rand.Rand) {
	h.AwaitBalance()
	ingests, i := h.Pipeline.Replicas(testbed.Ingest), rng.IntN(replicas)
	stale, successor := ingests[i], ingests[1-i]
	had := len(h.Status(successor).Partitions)
	hold := HoldRequest(h.publishersToKafka(), h.matchTransactionStep(kmsg.TxnOffsetCommit, stale.Name))
	hold.Wait(h.t)
	stale.Pause()
	// The frozen ingest's session would not expire before its transaction does, so remove the
	// ingest from the group now.
	_, err := h.Admin.LeaveGroup(h.t.Context(), kadm.LeaveGroup(h.Pipeline.Name).InstanceIDs(stale.Name))
	h.Logf("froze %s and put it out of the group: %v", stale.Name, err)
	testbed.Eventually(h.t, successor.Name+" to take over", func() error {
		if now := h.Status(successor).Partitions; len(now) <= had || now[0].GetOffset() == 0 {
			return fmt.Errorf("it has %v", now)
		}
		return nil
	})
	hold.Release()
	SleepUpTo(rng, time.Second)
	stale.Resume()
}

// staleWrite lets a killed publisher's Redis transaction arrive after the other publisher has written newer rows.
func (h *Harness) staleWrite(*rand.Rand) {
	rows := func(request []byte) bool {
		return bytes.Contains(request, []byte("multi")) && bytes.Contains(request, []byte(`{"`))
	}
	hold := HoldRequest(h.LinksOf(testbed.Publisher, toRedis), rows)
	h.sender(hold.Wait(h.t)).Kill()
	time.Sleep(2 * time.Second)
	hold.Release()
	h.Pipeline.Start()
}

// RollingRestart restarts the replicas one at a time, and calls catchUp after each restart.
// It returns the longest time that a replica took to stop.
func (h *Harness) RollingRestart(rng *rand.Rand, catchUp func()) (longest time.Duration) {
	all := h.Pipeline.Processes()
	for _, i := range rng.Perm(len(all)) {
		h.Logf("restarting %s", all[i].Name)
		began := time.Now()
		h.Stop(all[i])
		longest = max(longest, time.Since(began))
		all[i].Start()
		all[i].WaitForLog("listening")
		catchUp()
	}
	return longest
}

// KillServer returns a fault that kills a server which the test started, and starts the server again.
func KillServer(name string, server *testbed.Server) Fault {
	return Fault{"kill " + name, func(*rand.Rand) {
		server.Kill()
		server.Start()
		server.WaitReady()
	}}
}
