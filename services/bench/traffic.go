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
	// liveRecords lasts longer than a restart takes.
	liveRecords = 400_000
	// Latencies count only between these, while the traffic is steady.
	leadIn, leadOut = 700 * time.Millisecond, 200 * time.Millisecond
)

// trafficRun is one contestant's turn under a steady flow, with a read_committed reader on the outputs.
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

// arrival is when a message's fact was read.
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

// dueTime is when a message is to be written. Latency counts from then, so a stalled writer hides no delay.
func dueTime(message int) time.Duration { return time.Duration(message/perTick) * tick }

// sendUntil writes each message when it is due, until done or out of messages.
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

// finish checks the output, and returns all arrivals.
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

// measureLatency measures from source write to reader, over a whole number of commit intervals.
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

// measureRestart kills all of a contestant's processes under traffic, starts them at once, and
// measures until the first output of a record that was written after that.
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
