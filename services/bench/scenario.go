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

// scenario is one workload's topics, and the systems that run the workload's job on them. Only
// one system gets records at a time, so the systems can share the output topics and Redis.
type scenario struct {
	harness  *harness
	t        *standaloneTB
	kafka    *testbed.Cluster
	env      *testbed.Env
	workload workload.Workload
	data     *workload.Data
	systems  []*system
	// outputs are the topics that the job writes. createdTopics are all topics of the scenario.
	outputs, createdTopics []string
	// messageOf maps a fact to the index of the message that it came from. startTraffic fills the map.
	messageOf map[workload.Fact]int
}

// newScenario creates the topics and starts the named systems. With the policy forThroughput, which
// is for draining backlogs, all systems read one source topic. Otherwise each system has its own.
func (h *harness) newScenario(t *standaloneTB, w workload.Workload, records int, policy commitPolicy, names []string) *scenario {
	s := &scenario{harness: h, t: t, workload: w, data: w.Generate(records), kafka: h.kafka}
	if w.Replicated {
		s.kafka = startKafka(t, replicatedBrokers, replicatedDelay)
	}
	s.env = testbed.Connect(t, s.kafka.Brokers, h.redis.URL())
	t.Cleanup(s.deleteData)
	t.Cleanup(s.stopPeers)
	for key, tables := range map[string][]string{"FACT:TABLES": s.data.FactTables, "DIM:TABLES": s.data.DimensionTables} {
		if len(tables) > 0 {
			t.check(s.env.Redis.SAdd(t.Context(), key, tables).Err())
		}
	}
	s.createOutputs()
	var from *source
	for _, name := range names {
		if from == nil || policy != forThroughput {
			from = s.newSource(fmt.Sprint("ODS", len(s.systems)))
		}
		sys := &system{name: name, source: from, interval: policy.interval(name)}
		s.systems = append(s.systems, sys)
		switch name {
		case report.Run, report.Services:
			s.startShunt(sys, policy)
		case report.Copy:
			s.startCopy(sys)
		default:
			s.startPeer(sys)
		}
	}
	s.awaitStartup()
	return s
}

func (s *scenario) createOutputs() {
	for _, topic := range s.data.Topics() {
		s.outputs = append(s.outputs, s.env.Name+topic)
	}
	for topics := range slices.Chunk(s.outputs, 200) {
		responses, err := s.env.Admin.CreateTopics(s.t.Context(), 1, int16(len(s.kafka.Nodes)), nil, topics...)
		s.t.check(errors.Join(err, responses.Error()))
	}
	s.createdTopics = slices.Clone(s.outputs)
	s.endOffsets(s.outputs)
}

// endOffsets returns the end offsets of topics, once all of them have a leader.
func (s *scenario) endOffsets(topics []string) (endOffsets kadm.ListedOffsets) {
	testbed.Eventually(s.t, "the output topics", func() (err error) {
		endOffsets, err = s.env.Admin.ListEndOffsets(s.t.Context(), topics...)
		return errors.Join(err, endOffsets.Error())
	})
	return endOffsets
}

// awaitStartup has every system process a few records, so that no measurement includes a
// start-up. It leaves the peers frozen.
func (s *scenario) awaitStartup() {
	few := s.data.Messages[:min(len(s.data.Messages), 20*s.workload.Partitions)]
	for _, sys := range s.systems {
		if sys.source.records == 0 {
			sys.source.write(few)
		}
	}
	for _, sys := range s.systems {
		s.awaitCommitted(sys)
		sys.pauseIfPeer()
	}
}

// awaitCommitted returns once a system has committed all records of its source. It polls with
// one small request at a time. No measured time depends on how soon a poll sees the commit.
func (s *scenario) awaitCommitted(sys *system) {
	last, moved := int64(0), time.Now()
	for at := sys.committed(); at < sys.source.records; at = sys.committed() {
		if at != last {
			last, moved = at, time.Now()
		}
		for _, p := range sys.processes {
			if !p.Running() || time.Since(moved) > s.harness.patience {
				s.t.Fatalf("%s is stuck at %d of %d records; the log of %s ends:\n%s", sys.name, at, sys.source.records, p.Name, tail(p.Log()))
			}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func tail(log string) string { return strings.TrimSpace(log[max(0, len(log)-6000):]) }

func (s *scenario) deleteData() {
	s.t.check(s.env.Redis.FlushAll(s.t.Context()).Err())
	_, err := s.env.Admin.DeleteTopics(s.t.Context(), s.createdTopics...)
	s.t.check(err)
}
