package ledger

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// The model runs the stream protocol for one partition, a step at a time, with
// streams that crash, stall and wake, against a Redis that is wiped and rolled back.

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

type world struct {
	t     *testing.T
	trace []string
	clock int64
	end   int64

	redis     redisModel
	snapshots []redisModel
	lostData  bool

	kafkaMark *mark.Position
	// facts counts the committed outputs of each offset.
	facts map[int64]int
	// epoch is that of the only stream which the broker lets commit.
	epoch int

	// Seeks go back only, so nothing may be lost. These say which sinks may repeat.
	kafkaSought, redisSought bool
}

type streamModel struct {
	step, epoch  int
	read         State
	marks        map[string]mark.Position
	at           map[string]mark.Position
	next, until  int64
	dead, opened bool
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\nafter %v", fmt.Sprintf(format, args...), w.trace)
}

func (w *world) redisMarkIs(want mark.Position, exists bool) bool {
	return (w.redis.mark != nil) == exists && (!exists || *w.redis.mark == want)
}

func (w *world) advance(s *streamModel) {
	w.clock++
	s.step++
	switch s.step {
	case 1:
		s.read = w.redis.state
		w.epoch++
		s.epoch = w.epoch
	case 2:
		s.marks = map[string]mark.Position{}
		if w.kafkaMark != nil {
			s.marks[mark.Kafka] = *w.kafkaMark
		}
		if w.redis.mark != nil {
			s.marks[mark.Redis] = *w.redis.mark
		}
	case 3:
		if s.dead = !reflect.DeepEqual(s.read, w.redis.state); s.dead {
			return
		}
		out, err := Open(w.redis.state, Facts{Sinks: []string{mark.Redis, mark.Kafka}, Marks: s.marks, TopicID: "a"}, w.clock)
		if err != nil || out.Halt != "" {
			w.fail("Open: %v %s", err, out.Halt)
		}
		if out.Rebuild && !w.lostData {
			w.fail("a rebuild, though Redis lost nothing")
		}
		w.redis.state = out.State
		s.at = map[string]mark.Position{mark.Redis: out.Sinks[mark.Redis].Position, mark.Kafka: out.Sinks[mark.Kafka].Position}
		s.next = out.Written
	case 4:
		seen, exists := s.marks[mark.Redis]
		if s.dead = !w.redisMarkIs(seen, exists); !s.dead {
			w.redis.mark = new(s.at[mark.Redis])
		}
	case 5:
		if s.dead = s.epoch != w.epoch; !s.dead {
			w.kafkaMark, s.opened = new(s.at[mark.Kafka]), true
		}
	case 6:
		s.until = min(s.next+3, w.end)
		w.writeRedis(s)
	case 7:
		w.writeKafka(s)
	case 8:
		state, err := Commit(w.redis.state, s.at)
		w.redis.state, s.dead, s.next, s.step = state, err != nil, s.until, 5
	}
}

func (w *world) writeRedis(s *streamModel) {
	at := s.at[mark.Redis]
	if s.dead = !w.redisMarkIs(at, true); s.dead {
		return
	}
	for ; at.Offset < s.until; at.Offset++ {
		if w.redis.rows[at.Offset] && !w.lostData && !w.redisSought {
			w.fail("P3: Redis wrote offset %d again", at.Offset)
		}
		w.redis.rows[at.Offset] = true
	}
	s.at[mark.Redis], w.redis.mark = at, &at
}

func (w *world) writeKafka(s *streamModel) {
	at := s.at[mark.Kafka]
	if at.Offset >= s.until {
		return
	}
	if s.dead = s.epoch != w.epoch; s.dead {
		return
	}
	for ; at.Offset < s.until; at.Offset++ {
		if w.facts[at.Offset]++; w.facts[at.Offset] > 1 && !w.kafkaSought {
			w.fail("P2: Kafka has offset %d twice", at.Offset)
		}
		if !w.redis.rows[at.Offset] && !w.lostData {
			w.fail("P5: fact %d came before its row", at.Offset)
		}
	}
	s.at[mark.Kafka], w.kafkaMark = at, &at
}

// delivered is how far both sinks have everything, now.
func (w *world) delivered() int64 {
	var n int64
	for w.redis.rows[n] && w.facts[n] > 0 {
		n++
	}
	return n
}

func (w *world) disturb(rng *rand.Rand, faults []string) {
	fault := faults[rng.IntN(len(faults))]
	w.trace = append(w.trace, fault)
	to := rng.Int64N(w.delivered() + 1)
	switch fault {
	case "snapshot":
		w.snapshots = append(w.snapshots, w.redis.snapshot())
	case "rollback":
		if len(w.snapshots) > 0 {
			w.snapshots = w.snapshots[:1+rng.IntN(len(w.snapshots))]
			w.redis, w.lostData = w.snapshots[len(w.snapshots)-1].snapshot(), true
		}
	case "wipe":
		w.redis, w.lostData = redisModel{rows: map[int64]bool{}}, true
	case "seek":
		w.redis.state, _ = Seek(w.redis.state, nil, to, w.clock)
		w.kafkaSought, w.redisSought = true, true
	case "seek redis":
		w.redis.state, _ = Seek(w.redis.state, []string{mark.Redis}, to, w.clock)
		w.redisSought = true
	case "hset":
		w.redis.state.Hash = new(strconv.FormatInt(to, 10))
		w.kafkaSought, w.redisSought = true, true
	}
	w.clock++
}

func simulate(t *testing.T, seed uint64, oldJob int64, faults []string) {
	rng := rand.New(rand.NewPCG(seed, 0))
	w := &world{t: t, trace: []string{fmt.Sprint("seed ", seed)}, clock: 1000, end: oldJob, facts: map[int64]int{}}
	w.redis.rows = map[int64]bool{}
	if oldJob > 0 {
		w.redis.state.Hash = new(strconv.FormatInt(oldJob, 10))
		for offset := range oldJob {
			w.redis.rows[offset], w.facts[offset] = true, 1
		}
		w.snapshots = append(w.snapshots, w.redis.snapshot())
	}
	streams := []*streamModel{{}}
	for range 300 {
		w.end += rng.Int64N(2)
		pick := len(streams) - 1
		switch roll := rng.IntN(100); {
		case roll < 5:
			streams = append(streams, &streamModel{})
			continue
		// Until Kafka has a first mark, only Redis knows where the old job stopped.
		case roll < 12 && len(faults) > 0 && (oldJob == 0 || w.kafkaMark != nil):
			w.disturb(rng, faults)
			continue
		case roll < 30:
			pick = rng.IntN(len(streams)) // A stalled stream wakes.
		}
		if streams[pick].dead {
			streams = append(streams[:pick], append(streams[pick+1:], &streamModel{})...)
			continue
		}
		w.trace = append(w.trace, fmt.Sprintf("s%d.%d", streams[pick].epoch, streams[pick].step+1))
		w.advance(streams[pick])
		if offset, valid := w.redis.state.Offset(); valid && offset > w.delivered() && !w.lostData {
			w.fail("P1: the hash says %d, but only %d is delivered", offset, w.delivered())
		}
	}
	last := &streamModel{}
	for !last.opened || last.next < w.end {
		if w.advance(last); last.dead {
			w.fail("a lone stream failed at step %d", last.step)
		}
	}
	if w.delivered() != w.end {
		w.fail("P1, P6: offset %d of %d is missing", w.delivered(), w.end)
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
