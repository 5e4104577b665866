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

// traffic is one contestant's turn under a steady flow, with a read_committed reader on the outputs.
type traffic struct {
	*stage
	c     *contestant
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

func (s *stage) startTraffic(c *contestant) *traffic {
	if s.messageOf == nil {
		s.messageOf = map[workload.Fact]int{}
		for i, m := range s.data.Messages {
			for _, fact := range m.Facts {
				s.messageOf[fact] = i
			}
		}
	}
	s.takeRows()
	f := &traffic{stage: s, c: c, from: s.ends(s.outputs)}
	client := s.reader(f.from)
	f.close = client.Close
	go f.read(client)
	runtime.GC()
	c.resume()
	f.start = time.Now()
	return f
}

func (f *traffic) read(client *kgo.Client) {
	for {
		fetches := client.PollFetches(f.t.Context())
		if fetches.IsClientClosed() {
			return
		}
		now := time.Now()
		f.mu.Lock()
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				f.arrivals = append(f.arrivals, arrival{f.messageOf[f.fact(r)], now})
			}
		}
		f.mu.Unlock()
	}
}

func (f *traffic) arrived() []arrival {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.arrivals
}

// due is when a message is to be written. Latency counts from then, so a stalled writer hides no delay.
func due(message int) time.Duration { return time.Duration(message/perTick) * tick }

// sendUntil writes each message when it is due, until done or out of messages.
func (f *traffic) sendUntil(done func() bool) {
	for all := f.data.Messages; !done() && f.sent < len(all); {
		time.Sleep(due(f.sent) - time.Since(f.start))
		end := min(len(all), (int(time.Since(f.start)/tick)+1)*perTick)
		f.c.source.write(all[f.sent:end])
		f.sent = end
	}
}

func (f *traffic) sendFor(d time.Duration) { f.sendUntil(func() bool { return due(f.sent) >= d }) }

// finish checks the output, and returns all arrivals.
func (f *traffic) finish(mayRepeat bool) []arrival {
	defer f.close()
	f.await(f.c)
	got, seen, count := workload.Tally{}, map[workload.Fact]bool{}, 0
	f.readSince(f.from, f.outputs, func(r *kgo.Record) {
		count++
		if fact := f.fact(r); !mayRepeat || !seen[fact] {
			seen[fact] = true
			got.Add(fact)
		}
	})
	f.c.rest()
	facts, rows := workload.Split(f.data.Messages[:f.sent])
	f.accept(f.c, errors.Join(facts.Check(got), rows.Check(f.takeRows())))
	testbed.Eventually(f.t, "the reader", func() error {
		if len(f.arrived()) < count {
			return errors.New("it has not read all of the output")
		}
		return nil
	})
	return f.arrived()
}

// latency measures from source write to reader, over a whole number of commit intervals.
func (s *stage) latency(c *contestant) report.Figures {
	window := max(3*time.Second, c.interval)
	f := s.startTraffic(c)
	f.sendFor(leadIn + window + leadOut)
	var delays report.Sample
	for _, a := range f.finish(false) {
		if sent := due(a.message); sent >= leadIn && sent < leadIn+window {
			delays = append(delays, (a.at.Sub(f.start)-sent).Seconds()*1000)
		}
	}
	return report.Figures{report.P50: delays.Percentile(50), report.P99: delays.Percentile(99)}
}

// restart kills all of a contestant's processes under traffic, starts them at once, and
// measures until the first output of a record that was written after that.
func (s *stage) restart(c *contestant) report.Figures {
	f := s.startTraffic(c)
	f.sendFor(leadIn)
	for _, p := range c.processes {
		p.Kill()
	}
	s.lab.forgetWarmth(c.name)
	killedAt, restarted := f.sent, time.Now()
	for _, p := range c.processes {
		p.Start()
	}
	var first time.Time
	looked := 0
	found := func() bool {
		for all := f.arrived(); looked < len(all) && first.IsZero(); looked++ {
			if all[looked].message >= killedAt {
				first = all[looked].at
			}
		}
		return !first.IsZero()
	}
	f.sendUntil(found)
	f.finish(c.name == report.Spark)
	if !found() {
		s.t.Fatalf("%s wrote nothing new after its restart", c.name)
	}
	return report.Figures{report.FirstOutput: first.Sub(restarted).Seconds()}
}
