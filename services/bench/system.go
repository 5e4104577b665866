package main

import (
	_ "embed"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// system is a system under test: Shunt, the bare copy, or a peer (Kafka Streams, Flink or
// Spark). Flags and results call a system a "contestant".
type system struct {
	name      string
	processes []*testbed.Process
	source    *source
	// interval is the time between the system's commits, or between Spark's micro-batches.
	interval time.Duration
	// committed returns how many source records the system has committed.
	committed func() int64
	pausedAt  time.Time
	// pipeline is set only for Shunt.
	pipeline *testbed.Pipeline
	// startAlongside, if set, starts work that runs during each of the system's timed drains.
	startAlongside func() (stop func())
}

// commitPolicy says how often the systems commit.
type commitPolicy int

const (
	// forThroughput is Shunt's default interval, and for each peer the interval that drains a backlog fastest.
	forThroughput commitPolicy = iota
	// usualCommits is the interval with which each system is usually run.
	usualCommits
	// equalCommits is 100 ms for all systems.
	equalCommits
)

// interval returns the commit interval of the named system. Zero stands for Shunt's default.
func (policy commitPolicy) interval(name string) time.Duration {
	switch {
	case policy == equalCommits, policy == usualCommits && name == report.Streams:
		return 100 * time.Millisecond
	case name == report.Streams, name == report.Flink:
		return time.Second
	case name == report.Spark:
		return 5 * time.Second
	}
	return 0
}

func (sys *system) pause() {
	if sys.pausedAt.IsZero() {
		sys.pausedAt = time.Now()
		for _, p := range sys.processes {
			p.Pause()
		}
	}
}

func (sys *system) resume() {
	sys.pausedAt = time.Time{}
	for _, p := range sys.processes {
		p.Resume()
	}
}

// pauseIfPeer freezes any system but Shunt, so that its timers take no CPU while another
// system is measured. Shunt keeps running. With its default session timeout, a frozen
// Shunt would lose its partitions, and its next measurement would include a rebalance.
func (sys *system) pauseIfPeer() {
	if sys.pipeline == nil {
		sys.pause()
	}
}

// peakMiB returns each process's peak resident size since it started.
func (sys *system) peakMiB() []float64 {
	var peaks []float64
	for _, p := range sys.processes {
		peaks = append(peaks, float64(p.Usage().PeakMemory)/(1<<20))
	}
	return peaks
}

// doubleCountedMiB returns the memory that the sum of peakMiB counts more than once, because
// the system's processes share those pages.
func (sys *system) doubleCountedMiB() (size float64) {
	if len(sys.processes) > 1 {
		for _, p := range sys.processes {
			size += float64(p.SharedMemory()) / (1 << 20)
		}
	}
	return size
}

var (
	//go:embed pipelines/database.yaml
	databasePipeline string
	//go:embed pipelines/log.yaml
	logPipeline string
)

// group returns the named system's consumer group, which is also part of the system's transactional ids.
func (s *scenario) group(name string) string { return s.env.Name + name }

func (s *scenario) startShunt(sys *system, policy commitPolicy) {
	text := map[string]string{workload.DatabaseSplit: databasePipeline, workload.LogSplit: logPipeline}[s.workload.Job]
	text = strings.ReplaceAll(text, "{source}", sys.source.topic) + "pipeline: " + s.group(sys.name) + "\n"
	if policy == forThroughput {
		// Like Kafka Streams, Shunt must keep its partitions while it is frozen and a backlog is written.
		text += "kafka: {session_timeout: 10m}\n"
	} else if sys.interval > 0 {
		text += fmt.Sprintf("kafka: {commit_interval: %s}\n", sys.interval)
	}
	if sys.name == report.Run {
		sys.pipeline = s.env.OneProcessPipeline(1, text)
	} else {
		sys.pipeline = s.env.Pipeline(text)
	}
	for _, r := range sys.pipeline.Processes() {
		r.Overrides = s.harness.settings
		for _, variable := range s.harness.serviceEnv {
			r.Env = append(r.Env, strings.ReplaceAll(variable, "{service}", r.Args[0]))
		}
		sys.processes = append(sys.processes, r.Process)
	}
	sys.pipeline.Write(text)
	sys.pipeline.Start()
	// Stop the services with SIGTERM, because they write their profiles only at a clean exit.
	s.t.Cleanup(func() {
		sys.resume()
		for _, process := range sys.processes {
			process.Stop()
		}
	})
	sys.committed = s.committedInRedis(sys)
}

// committedInRedis returns the committed function for a system that keeps its offsets in a Redis hash.
func (s *scenario) committedInRedis(sys *system) func() int64 {
	return func() (sum int64) {
		offsets, err := s.env.Redis.HVals(s.t.Context(), "offsets:"+sys.source.topic+":"+s.group(sys.name)).Result()
		s.t.check(err)
		for _, text := range offsets {
			offset, err := strconv.ParseInt(text, 10, 64)
			s.t.check(err)
			sum += offset
		}
		return sum
	}
}

// copyTopic is the bare copy's output topic, without the scenario's prefix.
const copyTopic = "COPY"

func (s *scenario) startCopy(sys *system) {
	to := s.env.CreateTopic(copyTopic, int32(s.workload.Partitions))
	s.createdTopics = append(s.createdTopics, to)
	p := testbed.NewProcess(s.t, sys.name, filepath.Join(s.harness.dir, "copy"), s.kafka.Brokers[0], sys.source.topic, to)
	p.Start()
	sys.processes = []*testbed.Process{p}
	sys.committed = func() (sum int64) {
		for _, offset := range s.env.EndOffsets(to) {
			sum += offset
		}
		return sum
	}
}
