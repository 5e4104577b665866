package positions

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const now = 5000

type marks = map[string]mark.Position

func positionAt(timeline, offset int64) mark.Position {
	return mark.Position{Timeline: timeline, Offset: offset}
}

// runningState returns a partition whose sinks began at offset 0 on timeline 7, and were committed
// up to offset 40.
func runningState() State {
	return State{TopicID: "a"}.withSinks(map[string]SinkState{mark.Kafka: {positionAt(7, 40), 0}, mark.Redis: {positionAt(7, 40), 0}})
}

func withHash(s State, value string) State {
	s.HashValue = &value
	return s
}

func TestWhereEachSinkResumes(t *testing.T) {
	both := marks{"kafka": positionAt(7, 50), "redis": positionAt(7, 60)}
	afterRedisSeek, _ := Seek(runningState(), []string{"redis"}, 5, 4000)
	for name, c := range map[string]struct {
		state   State
		marks   marks
		topicID string
		want    marks
		rebuild bool
		halt    string
	}{
		"nothing stored":                 {state: State{}, want: marks{"kafka": positionAt(1, 30), "redis": positionAt(1, 30)}},
		"the old job's hash":             {state: withHash(State{}, "12"), want: marks{"kafka": positionAt(1, 12), "redis": positionAt(1, 12)}},
		"marks ahead of the keeper":      {state: runningState(), marks: both, want: both},
		"Kafka's offsets expired":        {state: runningState(), marks: marks{"redis": positionAt(7, 60)}, want: marks{"kafka": positionAt(7, 40), "redis": positionAt(7, 60)}},
		"Redis's mark behind a commit":   {state: runningState(), marks: marks{"kafka": positionAt(7, 50), "redis": positionAt(7, 20)}, want: marks{"kafka": positionAt(7, 50), "redis": positionAt(7, 20)}},
		"Redis wiped":                    {state: State{}, marks: marks{"kafka": positionAt(7, 50)}, want: marks{"kafka": positionAt(7, 50), "redis": positionAt(now, 3)}, rebuild: true},
		"only Redis's mark gone":         {state: runningState(), marks: marks{"kafka": positionAt(7, 50)}, want: marks{"kafka": positionAt(7, 50), "redis": positionAt(now, 3)}, rebuild: true},
		"a seek of Redis alone":          {state: afterRedisSeek, marks: both, want: marks{"kafka": positionAt(7, 50), "redis": positionAt(4000, 5)}},
		"HSET":                           {state: withHash(runningState(), "12"), marks: both, want: marks{"kafka": positionAt(8, 12), "redis": positionAt(8, 12)}},
		"an edit back from a snapshot":   {state: withHash(State{}, "12"), marks: marks{"kafka": positionAt(7, 50)}, want: marks{"kafka": positionAt(7, 50), "redis": positionAt(1, 12)}},
		"a wipe, then the old job":       {state: withHash(State{}, "70"), marks: marks{"kafka": positionAt(7, 50)}, want: marks{"kafka": positionAt(now, 70), "redis": positionAt(1, 70)}},
		"a seek that Redis forgot":       {state: runningState(), marks: marks{"kafka": positionAt(9, 15), "redis": positionAt(7, 60)}, want: marks{"kafka": positionAt(9, 15), "redis": positionAt(7, 60)}},
		"the hash's field deleted":       {state: State{Sinks: runningState().Sinks, WrittenOffset: 40}, marks: both, want: both},
		"a hash value that is no number": {state: withHash(runningState(), "4o"), marks: both, halt: HaltBadOffset},
		"a negative hash value":          {state: withHash(runningState(), "-1"), marks: both, halt: HaltBadOffset},
		"the topic recreated":            {state: runningState(), topicID: "b", halt: HaltTopicRecreated},
		"recreated, then HSET":           {state: withHash(runningState(), "0"), topicID: "b", want: marks{"kafka": positionAt(8, 0), "redis": positionAt(8, 0)}},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := ChooseStarts(c.state, StartParams{Sinks: []string{"redis", "kafka"}, Marks: c.marks, Initial: 30, Earliest: 3, TopicID: c.topicID}, now)
			if err != nil || out.Halt != c.halt || out.Rebuild != c.rebuild {
				t.Fatalf("got halt %q, rebuild %v, error %v", out.Halt, out.Rebuild, err)
			}
			if c.halt != "" {
				if diff := cmp.Diff(c.state, out.State); diff != "" {
					t.Errorf("a halt changed the state:\n%s", diff)
				}
				return
			}
			got := marks{"kafka": out.Sinks["kafka"].Position, "redis": out.Sinks["redis"].Position}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
			if offset, _ := out.HashOffset(); offset != min(got["kafka"].Offset, got["redis"].Offset) {
				t.Errorf("the hash has %d, not the lowest of %v", offset, got)
			}
		})
	}
}

func TestASinkAddedLaterDoesNotBackfill(t *testing.T) {
	out, _ := ChooseStarts(runningState(), StartParams{Sinks: []string{"redis", "opensearch", "kafka"}, Marks: marks{"kafka": positionAt(7, 50), "redis": positionAt(7, 60)}}, now)
	if got := out.Sinks["opensearch"].Offset; got != 50 {
		t.Errorf("the new sink starts at %d, want Kafka's 50", got)
	}
}

func TestAnotherConsumerCannotOpenAPipelinesPartition(t *testing.T) {
	if _, err := ChooseStarts(runningState(), StartParams{Sinks: []string{"default"}}, now); !errors.Is(err, ErrUnknownSink) {
		t.Errorf("got %v", err)
	}
}

func TestCommitOnlyMovesUpOnTheCurrentTimeline(t *testing.T) {
	for name, c := range map[string]struct {
		state  State
		commit mark.Position
		want   int64
		err    error
	}{
		"up":              {state: runningState(), commit: positionAt(7, 45), want: 45},
		"down":            {state: runningState(), commit: positionAt(7, 10), want: 40},
		"an old timeline": {state: runningState(), commit: positionAt(6, 45), err: ErrStaleTimeline},
		"a new timeline":  {state: runningState(), commit: positionAt(8, 45), err: ErrStaleTimeline},
		"over an edit":    {state: withHash(runningState(), "3"), commit: positionAt(7, 45), err: ErrStaleTimeline},
		"after a wipe":    {state: State{}, commit: positionAt(7, 45), err: ErrNotOpen},
	} {
		after, err := Commit(c.state, marks{"kafka": c.commit, "redis": c.commit})
		if offset, _ := after.HashOffset(); !errors.Is(err, c.err) || err == nil && offset != c.want {
			t.Errorf("%s: got offset %d, error %v", name, offset, err)
		}
	}
}

func TestTimelinesGrowEvenIfTheClockGoesBack(t *testing.T) {
	after, _ := Seek(runningState(), nil, 0, 2)
	if got := after.Sinks["kafka"].Timeline; got != 8 {
		t.Errorf("timeline %d, want 8", got)
	}
}

func TestATopicIDOfZerosIsUnknown(t *testing.T) {
	const zeros = "00000000000000000000000000000000"
	for _, c := range []struct{ stored, given, want string }{{zeros, "b", "b"}, {"a", zeros, "a"}, {"", zeros, ""}} {
		s := runningState()
		s.TopicID = c.stored
		out, err := ChooseStarts(s, StartParams{Sinks: []string{"kafka"}, TopicID: c.given}, now)
		if err != nil || out.Halt != "" || out.TopicID != c.want {
			t.Errorf("%+v: got halt %q, id %q, error %v", c, out.Halt, out.TopicID, err)
		}
	}
}

func TestARepeatIsReportedOnlyWhereKafkasLostMarkMayHaveBeenAhead(t *testing.T) {
	for name, c := range map[string]struct {
		state State
		marks marks
		want  int64
	}{
		"lost after a crash":      {runningState(), marks{"redis": positionAt(7, 60)}, 60},
		"lost after a clean stop": {runningState(), marks{"redis": positionAt(7, 40)}, 0},
		"not lost":                {runningState(), marks{"kafka": positionAt(7, 50), "redis": positionAt(7, 60)}, 0},
		"after the old job":       {withHash(runningState(), "45"), marks{"redis": positionAt(7, 60)}, 0},
		"a first start":           {State{}, nil, 0},
	} {
		if out, _ := ChooseStarts(c.state, StartParams{Sinks: []string{"redis", "kafka"}, Marks: c.marks}, now); out.MayRepeatUntil != c.want {
			t.Errorf("%s: got %d, want %d", name, out.MayRepeatUntil, c.want)
		}
	}
}
