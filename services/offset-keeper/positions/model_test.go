package positions

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// This file simulates the stream protocol for one partition, one step at a time. Streams crash,
// stall and continue later, and Redis is wiped or rolled back to a snapshot. The simulation checks
// the guarantees P1, P2, P3, P5 and P6 of docs/glossary.md.

// redisModel is all that Redis holds: the keeper's state, Redis's mark, and the rows.
type redisModel struct {
	state State
	mark  *mark.Position
	// rows has the offsets whose writes Redis holds.
	rows map[int64]bool
}

func (r redisModel) snapshot() redisModel {
	r.rows = maps.Clone(r.rows)
	return r
}

// model is the simulated system: the source partition, Redis and Kafka.
type model struct {
	t         *testing.T
	trace     []string
	clock     int64
	endOffset int64

	redis     redisModel
	snapshots []redisModel
	lostData  bool

	kafkaMark *mark.Position
	// outputs counts, for each source offset, the outputs that Kafka has committed.
	outputs map[int64]int
	// producerEpoch identifies the only stream that the broker lets commit.
	producerEpoch int

	// These flags are set by a seek of the sink, after which the sink may get records again. The
	// model only seeks backwards, so no record may ever be lost.
	kafkaMayRepeat, redisMayRepeat bool
}

// streamModel is one stream from an ingest to a publisher.
type streamModel struct {
	step, producerEpoch int
	stateRead           State
	marks               map[string]mark.Position
	positions           map[string]mark.Position
	next, until         int64
	failed, opened      bool
}

func (m *model) failf(format string, args ...any) {
	m.t.Helper()
	m.t.Fatalf("%s\nafter %v", fmt.Sprintf(format, args...), m.trace)
}

func (m *model) redisMarkIs(want mark.Position, exists bool) bool {
	return (m.redis.mark != nil) == exists && (!exists || *m.redis.mark == want)
}

// runStep runs the next step of a stream. Steps 1 to 5 open the stream, and steps 6 to 8 repeat for
// each batch.
func (m *model) runStep(s *streamModel) {
	m.clock++
	s.step++
	switch s.step {
	case 1: // Read the keeper, and fence the earlier streams.
		s.stateRead = m.redis.state
		m.producerEpoch++
		s.producerEpoch = m.producerEpoch
	case 2: // Read the marks.
		s.marks = map[string]mark.Position{}
		if m.kafkaMark != nil {
			s.marks[mark.Kafka] = *m.kafkaMark
		}
		if m.redis.mark != nil {
			s.marks[mark.Redis] = *m.redis.mark
		}
	case 3: // Open at the keeper, unless the keeper's state has changed since step 1.
		if s.failed = !reflect.DeepEqual(s.stateRead, m.redis.state); s.failed {
			return
		}
		out, err := ChooseStarts(m.redis.state, StartParams{Sinks: []string{mark.Redis, mark.Kafka}, Marks: s.marks, TopicID: "a"}, m.clock)
		if err != nil || out.Halt != "" {
			m.failf("ChooseStarts: %v %s", err, out.Halt)
		}
		if out.Rebuild && !m.lostData {
			m.failf("a rebuild, though Redis lost nothing")
		}
		m.redis.state = out.State
		s.positions = map[string]mark.Position{mark.Redis: out.Sinks[mark.Redis].Position, mark.Kafka: out.Sinks[mark.Kafka].Position}
		s.next = out.WrittenOffset
	case 4: // Set Redis's mark, unless the mark has changed since step 2.
		seen, exists := s.marks[mark.Redis]
		if s.failed = !m.redisMarkIs(seen, exists); !s.failed {
			m.redis.mark = new(s.positions[mark.Redis])
		}
	case 5: // Set Kafka's mark, unless the stream is fenced.
		if s.failed = s.producerEpoch != m.producerEpoch; !s.failed {
			m.kafkaMark, s.opened = new(s.positions[mark.Kafka]), true
		}
	case 6: // Write a batch to Redis.
		s.until = min(s.next+3, m.endOffset)
		m.writeRedis(s)
	case 7: // Write the batch to Kafka.
		m.writeKafka(s)
	case 8: // Commit to the keeper.
		state, err := Commit(m.redis.state, s.positions)
		m.redis.state, s.failed, s.next, s.step = state, err != nil, s.until, 5
	}
}

func (m *model) writeRedis(s *streamModel) {
	at := s.positions[mark.Redis]
	if s.failed = !m.redisMarkIs(at, true); s.failed {
		return
	}
	for ; at.Offset < s.until; at.Offset++ {
		if m.redis.rows[at.Offset] && !m.lostData && !m.redisMayRepeat {
			m.failf("P3: Redis wrote offset %d again", at.Offset)
		}
		m.redis.rows[at.Offset] = true
	}
	s.positions[mark.Redis], m.redis.mark = at, &at
}

func (m *model) writeKafka(s *streamModel) {
	at := s.positions[mark.Kafka]
	if at.Offset >= s.until {
		return
	}
	if s.failed = s.producerEpoch != m.producerEpoch; s.failed {
		return
	}
	for ; at.Offset < s.until; at.Offset++ {
		if m.outputs[at.Offset]++; m.outputs[at.Offset] > 1 && !m.kafkaMayRepeat {
			m.failf("P2: Kafka has offset %d twice", at.Offset)
		}
		if !m.redis.rows[at.Offset] && !m.lostData {
			m.failf("P5: fact %d came before its row", at.Offset)
		}
	}
	s.positions[mark.Kafka], m.kafkaMark = at, &at
}

// deliveredUntil returns the first offset that Redis or Kafka currently lacks.
func (m *model) deliveredUntil() int64 {
	var n int64
	for m.redis.rows[n] && m.outputs[n] > 0 {
		n++
	}
	return n
}

func (m *model) injectFault(rng *rand.Rand, faults []string) {
	fault := faults[rng.IntN(len(faults))]
	m.trace = append(m.trace, fault)
	to := rng.Int64N(m.deliveredUntil() + 1)
	switch fault {
	case "snapshot":
		m.snapshots = append(m.snapshots, m.redis.snapshot())
	case "rollback":
		if len(m.snapshots) > 0 {
			m.snapshots = m.snapshots[:1+rng.IntN(len(m.snapshots))]
			m.redis, m.lostData = m.snapshots[len(m.snapshots)-1].snapshot(), true
		}
	case "wipe":
		m.redis, m.lostData = redisModel{rows: map[int64]bool{}}, true
	case "seek":
		m.redis.state, _ = Seek(m.redis.state, nil, to, m.clock)
		m.kafkaMayRepeat, m.redisMayRepeat = true, true
	case "seek redis":
		m.redis.state, _ = Seek(m.redis.state, []string{mark.Redis}, to, m.clock)
		m.redisMayRepeat = true
	case "hset":
		m.redis.state.HashValue = new(strconv.FormatInt(to, 10))
		m.kafkaMayRepeat, m.redisMayRepeat = true, true
	}
	m.clock++
}

// simulate runs random steps and faults, and then checks that one undisturbed stream delivers every
// record. If oldJobOffset is above 0, an earlier job has delivered the records below that offset,
// and has left the offset in the offsets hash.
func simulate(t *testing.T, seed uint64, oldJobOffset int64, faults []string) {
	rng := rand.New(rand.NewPCG(seed, 0))
	m := &model{t: t, trace: []string{fmt.Sprint("seed ", seed)}, clock: 1000, endOffset: oldJobOffset, outputs: map[int64]int{}}
	m.redis.rows = map[int64]bool{}
	if oldJobOffset > 0 {
		m.redis.state.HashValue = new(strconv.FormatInt(oldJobOffset, 10))
		for offset := range oldJobOffset {
			m.redis.rows[offset], m.outputs[offset] = true, 1
		}
		m.snapshots = append(m.snapshots, m.redis.snapshot())
	}
	streams := []*streamModel{{}}
	for range 300 {
		m.endOffset += rng.Int64N(2)
		pick := len(streams) - 1
		switch roll := rng.IntN(100); {
		case roll < 5:
			streams = append(streams, &streamModel{})
			continue
		// Until Kafka has a first mark, only Redis knows where the old job stopped.
		case roll < 12 && len(faults) > 0 && (oldJobOffset == 0 || m.kafkaMark != nil):
			m.injectFault(rng, faults)
			continue
		case roll < 30:
			pick = rng.IntN(len(streams)) // An earlier stream that had stalled may continue.
		}
		if streams[pick].failed {
			streams = append(streams[:pick], append(streams[pick+1:], &streamModel{})...)
			continue
		}
		m.trace = append(m.trace, fmt.Sprintf("s%d.%d", streams[pick].producerEpoch, streams[pick].step+1))
		m.runStep(streams[pick])
		if offset, valid := m.redis.state.HashOffset(); valid && offset > m.deliveredUntil() && !m.lostData {
			m.failf("P1: the hash says %d, but only %d is delivered", offset, m.deliveredUntil())
		}
	}
	last := &streamModel{}
	for !last.opened || last.next < m.endOffset {
		if m.runStep(last); last.failed {
			m.failf("a lone stream failed at step %d", last.step)
		}
	}
	if m.deliveredUntil() != m.endOffset {
		m.failf("P1, P6: offset %d of %d is missing", m.deliveredUntil(), m.endOffset)
	}
}

func TestPromisesHoldThroughCrashesSeeksAndRollbacks(t *testing.T) {
	for name, faults := range map[string][]string{
		"crashes":              nil,
		"lost data":            {"snapshot", "rollback", "wipe"},
		"seeks of Redis":       {"seek redis"},
		"seeks and edits":      {"seek", "seek redis", "hset"},
		"Redis seeks and loss": {"snapshot", "rollback", "wipe", "seek redis"},
		"all":                  {"snapshot", "rollback", "wipe", "seek", "seek redis", "hset"},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(900) {
				simulate(t, seed, int64(seed%2*10), faults)
			}
		})
	}
}
