package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// stage is one workload's topics, with each contestant running its job. They
// take turns, and so can share the output topics and Redis.
type stage struct {
	lab         *lab
	t           *scope
	bed         *testbed.Bed
	workload    workload.Workload
	data        *workload.Data
	contestants []*contestant
	// outputs are the topics of the split, and created all of the stage's.
	outputs, created []string
	// messageOf tells which message a fact came from. Live traffic fills it.
	messageOf map[workload.Fact]int
}

// newStage starts the contestants. For draining they all read one source, and otherwise each its own.
func (l *lab) newStage(t *scope, w workload.Workload, records int, how commits, names []string) *stage {
	s := &stage{lab: l, t: t, workload: w, data: w.Generate(records), bed: testbed.On(t, []string{l.broker}, l.redis.URL())}
	t.Cleanup(s.clear)
	t.Cleanup(s.stopPeers)
	for key, tables := range map[string][]string{"FACT:TABLES": s.data.FactTables, "DIM:TABLES": s.data.DimensionTables} {
		if len(tables) > 0 {
			t.check(s.bed.Redis.SAdd(t.Context(), key, tables).Err())
		}
	}
	s.createOutputs()
	var from *source
	for _, name := range names {
		if from == nil || how != forThroughput {
			from = s.newSource(fmt.Sprint("ODS", len(s.contestants)))
		}
		c := &contestant{name: name, source: from, interval: how.interval(name)}
		s.contestants = append(s.contestants, c)
		switch name {
		case report.Shunt:
			s.startShunt(c)
		case report.Copy:
			s.startCopy(c)
		default:
			s.startPeer(c)
		}
	}
	s.prime()
	return s
}

func (s *stage) createOutputs() {
	for _, topic := range s.data.Topics() {
		s.outputs = append(s.outputs, s.bed.Name+topic)
	}
	for topics := range slices.Chunk(s.outputs, 200) {
		responses, err := s.bed.Admin.CreateTopics(s.t.Context(), 1, 1, nil, topics...)
		s.t.check(errors.Join(err, responses.Error()))
	}
	s.created = slices.Clone(s.outputs)
	s.ends(s.outputs)
}

// ends returns the end offsets of topics, once all of them have a leader.
func (s *stage) ends(topics []string) (ends kadm.ListedOffsets) {
	testbed.Eventually(s.t, "the output topics", func() (err error) {
		ends, err = s.bed.Admin.ListEndOffsets(s.t.Context(), topics...)
		return errors.Join(err, ends.Error())
	})
	return ends
}

// prime gets every contestant past its start-up, with a few records, and leaves it resting.
func (s *stage) prime() {
	few := s.data.Messages[:min(len(s.data.Messages), 20*s.workload.Partitions)]
	for _, c := range s.contestants {
		if c.source.records == 0 {
			c.source.write(few)
		}
	}
	for _, c := range s.contestants {
		s.await(c)
		c.rest()
	}
}

// await returns once a contestant has committed all of its source. It asks one
// small question at a time, and no clock depends on how soon it learns.
func (s *stage) await(c *contestant) {
	last, moved := int64(0), time.Now()
	for at := c.committed(); at < c.source.records; at = c.committed() {
		if at != last {
			last, moved = at, time.Now()
		}
		for _, p := range c.processes {
			if !p.Running() || time.Since(moved) > s.lab.patience {
				s.t.Fatalf("%s is stuck at %d of %d records; the log of %s ends:\n%s", c.name, at, c.source.records, p.Name, tail(p.Log()))
			}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func tail(log string) string { return strings.TrimSpace(log[max(0, len(log)-6000):]) }

func (s *stage) clear() {
	s.t.check(s.bed.Redis.FlushAll(s.t.Context()).Err())
	_, err := s.bed.Admin.DeleteTopics(s.t.Context(), s.created...)
	s.t.check(err)
}
