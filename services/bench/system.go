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

// contestant is a program that runs a stage's job.
type system struct {
	name      string
	processes []*testbed.Process
	source    *source
	// interval is the time between its commits or batches.
	interval time.Duration
	// committed returns how many source records it is done with.
	committed func() int64
	pausedAt  time.Time
	// pipeline is set for Shunt.
	pipeline *testbed.Pipeline
	// startAlongside, if set, starts what runs along with each of its turns.
	startAlongside func() (stop func())
}

// commitPolicy says how often the contestants commit.
type commitPolicy int

const (
	// forThroughput is Shunt's default, and what serves each peer best with a backlog.
	forThroughput commitPolicy = iota
	usualCommits
	equalCommits
)

// interval returns a contestant's commit interval. Zero is Shunt's default.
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

// pauseIfPeer keeps a peer's timers from taking CPU during another's turn. Shunt stays
// awake, since it would lose its partitions, and so pay for a rebalance in its next turn.
func (sys *system) pauseIfPeer() {
	if sys.name != report.Shunt {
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

// doubleCountedMiB is how much of those peaks is pages that its processes share, and so counts more than once.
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

// group names a contestant's consumer group, and is part of its transactional ids.
func (s *scenario) group(name string) string { return s.env.Name + name }

func (s *scenario) startShunt(sys *system) {
	text := map[string]string{workload.DatabaseSplit: databasePipeline, workload.LogSplit: logPipeline}[s.workload.Job]
	text = strings.ReplaceAll(text, "{source}", sys.source.topic) + "pipeline: " + s.group(sys.name) + "\n"
	if sys.interval > 0 {
		text += fmt.Sprintf("kafka: {commit_interval: %s}\n", sys.interval)
	}
	p := s.env.Pipeline(text)
	sys.pipeline = p
	for _, service := range testbed.Services {
		r := p.Service(service)
		r.Name, r.Overrides = service, s.harness.settings
		for _, variable := range s.harness.serviceEnv {
			r.Env = append(r.Env, strings.ReplaceAll(variable, "{service}", service))
		}
		sys.processes = append(sys.processes, r.Process)
	}
	p.Write(text)
	p.Start()
	// A profile is written at a clean exit.
	s.t.Cleanup(func() {
		sys.resume()
		for _, process := range sys.processes {
			process.Stop()
		}
	})
	sys.committed = s.committedInRedis(sys)
}

// committedInRedis follows a contestant that keeps its offsets in Redis.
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

// copyTopic is the copy's output, less the stage's prefix.
const copyTopic = "COPY"

func (s *scenario) startCopy(sys *system) {
	to := s.env.CreateTopic(copyTopic, int32(s.workload.Partitions))
	s.createdTopics = append(s.createdTopics, to)
	p := testbed.NewProcess(s.t, sys.name, filepath.Join(s.harness.dir, "copy"), s.harness.broker, sys.source.topic, to)
	p.Start()
	sys.processes = []*testbed.Process{p}
	sys.committed = func() (sum int64) {
		for _, offset := range s.env.EndOffsets(to) {
			sum += offset
		}
		return sum
	}
}
