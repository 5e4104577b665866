package main

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// drainResult is the time, CPU and memory that one system needed to drain one backlog.
type drainResult struct {
	records int
	seconds float64
	// cpu and peakMiB have an entry for each of the system's processes.
	cpu, peakMiB       []float64
	doubleCountedMiB   float64
	kafkaCPU, redisCPU float64
}

// backlog is a list of messages, and the number of times that the list is written to the source.
type backlog struct {
	messages []workload.Message
	repeats  int
}

// drainWithEach writes a backlog while all systems are frozen. Then it lets one system after
// another drain the backlog. It calls done only for a system whose output is correct.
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

// drain resumes a frozen system, and measures the time until the broker appended the
// system's last output. The wait for the last commit is not part of that time, but the
// commit's CPU is counted. drain fails unless the output equals facts and rows.
func (s *scenario) drain(sys *system, b backlog, topics []string, facts workload.TopicDigests, rows workload.Rows) drainResult {
	from := s.endOffsets(topics)
	runtime.GC() // Collect now, so that no collection runs during the measurement.
	if sys.name == report.Spark {
		// If Spark is frozen past the start of a micro-batch, it starts that micro-batch as soon as it resumes.
		time.Sleep(sys.interval - time.Since(sys.pausedAt))
	}
	serverProcesses := []*testbed.Process{s.harness.redis.Process}
	for _, node := range s.kafka.Nodes {
		serverProcesses = append(serverProcesses, node.Process)
	}
	own, servers := startCPUMeter(s.t, sys.processes...), startCPUMeter(s.t, serverProcesses...)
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
	d.redisCPU, d.kafkaCPU = used[0], total(used[1:])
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

// warmUp runs drains of a third of a backlog, until every system is warm and has seen this
// workload. New brokers get three such drains. It returns the highest rate of any drain.
func (s *scenario) warmUp() (fastest float64) {
	var names []string
	for _, sys := range s.systems {
		names = append(names, sys.name)
	}
	third, atLeast := s.data.Messages[:(len(s.data.Messages)+2)/3], 1
	if s.workload.Replicated {
		atLeast = 3
	}
	for i := 0; i < atLeast || !s.harness.isWarm(names, s.workload); i++ {
		s.drainWithEach(backlog{third, 1}, func(_ *system, d drainResult) { fastest = max(fastest, d.rate()) })
	}
	return fastest
}

// isWarm reports whether each named system has handled one backlog of a workload's job.
// Shunt and the copy need no warm-up, but their drains warm up the broker.
func (h *harness) isWarm(names []string, w workload.Workload) bool {
	backlog := min(w.Records, cmp.Or(h.records, w.Records))
	return !slices.ContainsFunc(names, func(name string) bool { return h.handled[[2]string{name, w.Job}] < backlog })
}

func (d drainResult) rate() float64 { return float64(d.records) / d.seconds }

// resetWarmUp records that the named system starts cold again.
func (h *harness) resetWarmUp(name string) {
	maps.DeleteFunc(h.handled, func(key [2]string, _ int) bool { return key[0] == name })
}

func (d drainResult) figures() report.Figures {
	perRecord := 1e6 / float64(d.records)
	return report.Figures{
		report.Rate:       d.rate(),
		report.CPU:        total(d.cpu) * perRecord,
		report.ServerCPU:  (d.kafkaCPU + d.redisCPU) * perRecord,
		report.Memory:     total(d.peakMiB),
		report.MemoryOnce: total(d.peakMiB) - d.doubleCountedMiB,
	}
}
