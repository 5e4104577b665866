package main

import (
	"cmp"
	"log"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// drainResult is what one backlog cost one contestant.
type drainResult struct {
	records int
	seconds float64
	// cpu and peakMiB have an entry for each of its processes.
	cpu, peakMiB       []float64
	doubleCountedMiB   float64
	kafkaCPU, redisCPU float64
}

// backlog is some messages, written so many times over.
type backlog struct {
	messages []workload.Message
	repeats  int
}

// drainWithEach writes a backlog while the contestants are frozen, then lets each drain
// it in turn. Only a turn whose output is right gets to done.
func (s *scenario) drainWithEach(b backlog, done func(*system, drainResult)) {
	facts, rows := workload.ExpectedSplit(b.messages)
	s.readAndDeleteRows()
	for _, sys := range s.systems {
		sys.pause()
	}
	for range b.repeats {
		s.systems[0].source.write(b.messages)
	}
	for _, sys := range s.systems {
		if sys.name == report.Copy {
			done(sys, s.drain(sys, b, []string{s.env.Name + copyTopic}, workload.ExpectedCopy(b.messages, copyTopic), nil))
		} else {
			done(sys, s.drain(sys, b, s.outputs, facts, rows))
		}
	}
}

// drain times a contestant from its thaw until the broker appended its last
// output. The wait for its next commit is thus left out, but not what that costs.
func (s *scenario) drain(sys *system, b backlog, topics []string, facts workload.TopicDigests, rows workload.Rows) drainResult {
	from := s.endOffsets(topics)
	runtime.GC() // Now, rather than on the contestant's time.
	if sys.name == report.Spark {
		// Having slept through the start of a batch, it starts one as soon as it wakes.
		time.Sleep(sys.interval - time.Since(sys.pausedAt))
	} else if frozen := time.Since(sys.pausedAt); sys.name == report.Shunt && frozen > 8*time.Second {
		log.Printf("writing the backlog took %.0f s, so Shunt's time may include rejoining its group", frozen.Seconds())
	}
	own, servers := startCPUMeter(s.t, sys.processes...), startCPUMeter(s.t, s.harness.kafka.Process, s.harness.redis.Process)
	start := time.Now()
	sys.resume()
	stop := func() {}
	if sys.startAlongside != nil {
		stop = sys.startAlongside()
	}
	s.awaitCommitted(sys)
	stop()
	d := drainResult{records: len(b.messages) * b.repeats, cpu: own(), peakMiB: sys.peakMiB()}
	used := servers()
	d.kafkaCPU, d.redisCPU = used[0], used[1]
	d.doubleCountedMiB = sys.doubleCountedMiB()

	got, last := workload.TopicDigests{}, start
	s.readSince(from, topics, func(r *kgo.Record) {
		got.Add(s.fact(r))
		if r.Timestamp.After(last) {
			last = r.Timestamp
		}
	})
	sys.pauseIfPeer()
	s.checkOutput(sys, facts.Times(b.repeats).Check(got))
	s.checkOutput(sys, rows.Check(s.readAndDeleteRows()))
	d.seconds = last.Sub(start).Seconds()
	s.harness.handled[[2]string{sys.name, s.workload.Job}] += d.records
	return d
}

// warmUp runs rounds that don't count: a third of a backlog, so that the code has
// seen this traffic, and whole ones until the JVMs are warm.
func (s *scenario) warmUp() {
	var names []string
	for _, sys := range s.systems {
		names = append(names, sys.name)
	}
	all, ignore := s.data.Messages, func(*system, drainResult) {}
	s.drainWithEach(backlog{all[:(len(all)+2)/3], 1}, ignore)
	for !s.harness.isWarm(names, s.workload) {
		s.drainWithEach(backlog{all, 1}, ignore)
	}
}

// isWarm says whether each contestant has handled enough of a workload's job. For
// a peer that is two backlogs. The others need no warming, but the broker does.
func (h *harness) isWarm(names []string, w workload.Workload) bool {
	backlog := min(w.Records, cmp.Or(h.records, w.Records))
	return !slices.ContainsFunc(names, func(name string) bool {
		handled := h.handled[[2]string{name, w.Job}]
		return handled < backlog || handled < 2*backlog && h.jvms[name] != nil
	})
}

func (h *harness) resetWarmUp(name string) {
	maps.DeleteFunc(h.handled, func(key [2]string, _ int) bool { return key[0] == name })
}

func (d drainResult) figures() report.Figures {
	perRecord := 1e6 / float64(d.records)
	return report.Figures{
		report.Rate:       float64(d.records) / d.seconds,
		report.CPU:        total(d.cpu) * perRecord,
		report.ServerCPU:  (d.kafkaCPU + d.redisCPU) * perRecord,
		report.Memory:     total(d.peakMiB),
		report.MemoryOnce: total(d.peakMiB) - d.doubleCountedMiB,
	}
}
