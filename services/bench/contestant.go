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
type contestant struct {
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
	// beside, if set, starts what runs along with each of its turns.
	beside func() (stop func())
}

// commits says how often the contestants commit.
type commits int

const (
	// forThroughput is Shunt's default, and what serves each peer best with a backlog.
	forThroughput commits = iota
	usual
	equal
)

// interval returns a contestant's commit interval. Zero is Shunt's default.
func (c commits) interval(name string) time.Duration {
	switch {
	case c == equal, c == usual && name == report.Streams:
		return 100 * time.Millisecond
	case name == report.Streams, name == report.Flink:
		return time.Second
	case name == report.Spark:
		return 5 * time.Second
	}
	return 0
}

func (c *contestant) pause() {
	if c.pausedAt.IsZero() {
		c.pausedAt = time.Now()
		for _, p := range c.processes {
			p.Pause()
		}
	}
}

func (c *contestant) resume() {
	c.pausedAt = time.Time{}
	for _, p := range c.processes {
		p.Resume()
	}
}

// rest keeps a peer's timers from taking CPU during another's turn. Shunt stays
// awake, since it would lose its partitions, and so pay for a rebalance in its next turn.
func (c *contestant) rest() {
	if c.name != report.Shunt {
		c.pause()
	}
}

// peakMiB returns each process's peak resident size since it started.
func (c *contestant) peakMiB() []float64 {
	var peaks []float64
	for _, p := range c.processes {
		peaks = append(peaks, float64(p.Usage().PeakMemory)/(1<<20))
	}
	return peaks
}

// repeatedMiB is how much of those peaks is pages that its processes share, and so counts more than once.
func (c *contestant) repeatedMiB() (size float64) {
	if len(c.processes) > 1 {
		for _, p := range c.processes {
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
func (s *stage) group(name string) string { return s.bed.Name + name }

func (s *stage) startShunt(c *contestant) {
	text := map[string]string{workload.DatabaseSplit: databasePipeline, workload.LogSplit: logPipeline}[s.workload.Job]
	text = strings.ReplaceAll(text, "{source}", c.source.topic) + "pipeline: " + s.group(c.name) + "\n"
	if c.interval > 0 {
		text += fmt.Sprintf("kafka: {commit_interval: %s}\n", c.interval)
	}
	p := s.bed.Pipeline(text)
	c.pipeline = p
	for _, service := range testbed.Services {
		r := p.Service(service)
		r.Name, r.Overrides = service, s.lab.settings
		for _, variable := range s.lab.env {
			r.Env = append(r.Env, strings.ReplaceAll(variable, "{service}", service))
		}
		c.processes = append(c.processes, r.Process)
	}
	p.Write(text)
	p.Start()
	// A profile is written at a clean exit.
	s.t.Cleanup(func() {
		c.resume()
		for _, process := range c.processes {
			process.Stop()
		}
	})
	c.committed = s.offsetsHash(c)
}

// offsetsHash follows a contestant that keeps its offsets in Redis.
func (s *stage) offsetsHash(c *contestant) func() int64 {
	return func() (sum int64) {
		offsets, err := s.bed.Redis.HVals(s.t.Context(), "offsets:"+c.source.topic+":"+s.group(c.name)).Result()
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

func (s *stage) startCopy(c *contestant) {
	to := s.bed.CreateTopic(copyTopic, int32(s.workload.Partitions))
	s.created = append(s.created, to)
	p := testbed.NewProcess(s.t, c.name, filepath.Join(s.lab.dir, "copy"), s.lab.broker, c.source.topic, to)
	p.Start()
	c.processes = []*testbed.Process{p}
	c.committed = func() (sum int64) {
		for _, offset := range s.bed.EndOffsets(to) {
			sum += offset
		}
		return sum
	}
}
