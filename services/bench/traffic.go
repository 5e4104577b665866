package main

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const (
	// Live traffic is 10,000 records a second.
	tick, perTick = 5 * time.Millisecond, 50
	// liveRecords is enough records for the traffic to last longer than a restart.
	liveRecords = 400_000
	// Latency is not measured in the first leadIn and the last leadOut of a run, when the traffic is not steady.
	leadIn, leadOut = 700 * time.Millisecond, 200 * time.Millisecond
)

// trafficRun is one measurement of one system under steady traffic, with a read_committed
// reader on the output topics.
type trafficRun struct {
	*scenario
	sys   *system
	from  kadm.ListedOffsets
	start time.Time
	// sent is how many messages have been written.
	sent int

	// The reader's goroutine adds arrivals, under mu.
	mu       sync.Mutex
	arrivals []arrival
	close    func()
}

// arrival is the time at which the reader got the fact of a message, which is an index into the workload's messages.
type arrival struct {
	message int
	at      time.Time
}

func (s *scenario) startTraffic(sys *system) *trafficRun {
	if s.messageOf == nil {
		s.messageOf = map[workload.Fact]int{}
		for i, m := range s.data.Messages {
			for _, fact := range m.Facts {
				s.messageOf[fact] = i
			}
		}
	}
	s.readAndDeleteRows()
	run := &trafficRun{scenario: s, sys: sys, from: s.endOffsets(s.outputs)}
	client := s.reader(run.from)
	run.close = client.Close
	go run.read(client)
	runtime.GC()
	sys.resume()
	run.start = time.Now()
	return run
}

func (run *trafficRun) read(client *kgo.Client) {
	for {
		fetches := client.PollFetches(run.t.Context())
		if fetches.IsClientClosed() {
			return
		}
		now := time.Now()
		run.mu.Lock()
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				run.arrivals = append(run.arrivals, arrival{run.messageOf[run.fact(r)], now})
			}
		}
		run.mu.Unlock()
	}
}

func (run *trafficRun) arrivalsSoFar() []arrival {
	run.mu.Lock()
	defer run.mu.Unlock()
	return run.arrivals
}

// dueTime returns when a message should be written, as the time since the run's start.
// Latency counts from that time, so a stalled writer cannot hide a delay.
func dueTime(message int) time.Duration { return time.Duration(message/perTick) * tick }

// sendUntil writes each message when it is due, until done returns true or no messages are left.
func (run *trafficRun) sendUntil(done func() bool) {
	for all := run.data.Messages; !done() && run.sent < len(all); {
		time.Sleep(dueTime(run.sent) - time.Since(run.start))
		end := min(len(all), (int(time.Since(run.start)/tick)+1)*perTick)
		run.sys.source.write(all[run.sent:end])
		run.sent = end
	}
}

func (run *trafficRun) sendFor(d time.Duration) {
	run.sendUntil(func() bool { return dueTime(run.sent) >= d })
}

// finish waits for the system to commit, checks the output, and returns all arrivals.
// mayRepeat allows duplicate facts.
func (run *trafficRun) finish(mayRepeat bool) []arrival {
	defer run.close()
	run.awaitCommitted(run.sys)
	got, seen, count := workload.TopicDigests{}, map[workload.Fact]bool{}, 0
	run.readSince(run.from, run.outputs, func(r *kgo.Record) {
		count++
		if fact := run.fact(r); !mayRepeat || !seen[fact] {
			seen[fact] = true
			got.Add(fact)
		}
	})
	run.sys.pauseIfPeer()
	facts, rows := workload.ExpectedSplit(run.data.Messages[:run.sent])
	run.checkOutput(run.sys, errors.Join(facts.Check(got), rows.Check(run.readAndDeleteRows())))
	testbed.Eventually(run.t, "the reader", func() error {
		if len(run.arrivalsSoFar()) < count {
			return errors.New("it has not read all of the output")
		}
		return nil
	})
	return run.arrivalsSoFar()
}

// measureLatency measures the time from a write to the source until the reader has the fact.
// The measurement covers a whole number of commit intervals.
func (s *scenario) measureLatency(sys *system) report.Figures {
	window := max(3*time.Second, sys.interval)
	run := s.startTraffic(sys)
	run.sendFor(leadIn + window + leadOut)
	var delays report.Sample
	for _, a := range run.finish(false) {
		if sent := dueTime(a.message); sent >= leadIn && sent < leadIn+window {
			delays = append(delays, (a.at.Sub(run.start)-sent).Seconds()*1000)
		}
	}
	return report.Figures{report.P50: delays.Percentile(50), report.P99: delays.Percentile(99)}
}

// measureRestart kills all of a system's processes under traffic, and starts them again at once.
// It measures the time until the first output of a record that was written after the kill.
func (s *scenario) measureRestart(sys *system) report.Figures {
	run := s.startTraffic(sys)
	run.sendFor(leadIn)
	for _, p := range sys.processes {
		p.Kill()
	}
	s.harness.resetWarmUp(sys.name)
	killedAt, restarted := run.sent, time.Now()
	for _, p := range sys.processes {
		p.Start()
	}
	var first time.Time
	looked := 0
	found := func() bool {
		for all := run.arrivalsSoFar(); looked < len(all) && first.IsZero(); looked++ {
			if all[looked].message >= killedAt {
				first = all[looked].at
			}
		}
		return !first.IsZero()
	}
	run.sendUntil(found)
	run.finish(sys.name == report.Spark)
	if !found() {
		s.t.Fatalf("%s wrote nothing new after its restart", sys.name)
	}
	return report.Figures{report.FirstOutput: first.Sub(restarted).Seconds()}
}
