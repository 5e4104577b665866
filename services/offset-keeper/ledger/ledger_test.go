package ledger

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const now = 5000

type marks = map[string]mark.Position

func at(timeline, offset int64) mark.Position {
	return mark.Position{Timeline: timeline, Offset: offset}
}

// running is a partition that began at 0 on timeline 7, and was committed up to 40.
func running() State {
	return State{TopicID: "a"}.settled(map[string]Sink{mark.Kafka: {at(7, 40), 0}, mark.Redis: {at(7, 40), 0}})
}

func withHash(s State, value string) State {
	s.Hash = &value
	return s
}

func TestWhereEachSinkResumes(t *testing.T) {
	both := marks{"kafka": at(7, 50), "redis": at(7, 60)}
	sought, _ := Seek(running(), []string{"redis"}, 5, 4000)
	for name, c := range map[string]struct {
		state   State
		marks   marks
		topicID string
		want    marks
		rebuild bool
		halt    string
	}{
		"nothing stored":                 {state: State{}, want: marks{"kafka": at(1, 30), "redis": at(1, 30)}},
		"the old job's hash":             {state: withHash(State{}, "12"), want: marks{"kafka": at(1, 12), "redis": at(1, 12)}},
		"marks ahead of the keeper":      {state: running(), marks: both, want: both},
		"Kafka's offsets expired":        {state: running(), marks: marks{"redis": at(7, 60)}, want: marks{"kafka": at(7, 40), "redis": at(7, 60)}},
		"Redis's mark behind a commit":   {state: running(), marks: marks{"kafka": at(7, 50), "redis": at(7, 20)}, want: marks{"kafka": at(7, 50), "redis": at(7, 20)}},
		"Redis wiped":                    {state: State{}, marks: marks{"kafka": at(7, 50)}, want: marks{"kafka": at(7, 50), "redis": at(now, 3)}, rebuild: true},
		"only Redis's mark gone":         {state: running(), marks: marks{"kafka": at(7, 50)}, want: marks{"kafka": at(7, 50), "redis": at(now, 3)}, rebuild: true},
		"a seek of Redis alone":          {state: sought, marks: both, want: marks{"kafka": at(7, 50), "redis": at(4000, 5)}},
		"HSET":                           {state: withHash(running(), "12"), marks: both, want: marks{"kafka": at(8, 12), "redis": at(8, 12)}},
		"an edit back from a snapshot":   {state: withHash(State{}, "12"), marks: marks{"kafka": at(7, 50)}, want: marks{"kafka": at(7, 50), "redis": at(1, 12)}},
		"a wipe, then the old job":       {state: withHash(State{}, "70"), marks: marks{"kafka": at(7, 50)}, want: marks{"kafka": at(now, 70), "redis": at(1, 70)}},
		"a seek that Redis forgot":       {state: running(), marks: marks{"kafka": at(9, 15), "redis": at(7, 60)}, want: marks{"kafka": at(9, 15), "redis": at(7, 60)}},
		"the hash's field deleted":       {state: State{Sinks: running().Sinks, Written: 40}, marks: both, want: both},
		"a hash value that is no number": {state: withHash(running(), "4o"), marks: both, halt: HaltBadOffset},
		"a negative hash value":          {state: withHash(running(), "-1"), marks: both, halt: HaltBadOffset},
		"the topic recreated":            {state: running(), topicID: "b", halt: HaltTopicRecreated},
		"recreated, then HSET":           {state: withHash(running(), "0"), topicID: "b", want: marks{"kafka": at(8, 0), "redis": at(8, 0)}},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := Open(c.state, Facts{Sinks: []string{"redis", "kafka"}, Marks: c.marks, Initial: 30, Earliest: 3, TopicID: c.topicID}, now)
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
			if offset, _ := out.Offset(); offset != min(got["kafka"].Offset, got["redis"].Offset) {
				t.Errorf("the hash has %d, not the lowest of %v", offset, got)
			}
		})
	}
}

func TestASinkAddedLaterDoesNotBackfill(t *testing.T) {
	out, _ := Open(running(), Facts{Sinks: []string{"redis", "opensearch", "kafka"}, Marks: marks{"kafka": at(7, 50), "redis": at(7, 60)}}, now)
	if got := out.Sinks["opensearch"].Offset; got != 50 {
		t.Errorf("the new sink starts at %d, want Kafka's 50", got)
	}
}

func TestAnotherConsumerCannotOpenAPipelinesPartition(t *testing.T) {
	if _, err := Open(running(), Facts{Sinks: []string{"default"}}, now); !errors.Is(err, ErrUnknownSink) {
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
		"up":              {state: running(), commit: at(7, 45), want: 45},
		"down":            {state: running(), commit: at(7, 10), want: 40},
		"an old timeline": {state: running(), commit: at(6, 45), err: ErrStaleTimeline},
		"a new timeline":  {state: running(), commit: at(8, 45), err: ErrStaleTimeline},
		"over an edit":    {state: withHash(running(), "3"), commit: at(7, 45), err: ErrStaleTimeline},
		"after a wipe":    {state: State{}, commit: at(7, 45), err: ErrNotOpen},
	} {
		after, err := Commit(c.state, marks{"kafka": c.commit, "redis": c.commit})
		if offset, _ := after.Offset(); !errors.Is(err, c.err) || err == nil && offset != c.want {
			t.Errorf("%s: got offset %d, error %v", name, offset, err)
		}
	}
}

func TestTimelinesGrowEvenIfTheClockGoesBack(t *testing.T) {
	after, _ := Seek(running(), nil, 0, 2)
	if got := after.Sinks["kafka"].Timeline; got != 8 {
		t.Errorf("timeline %d, want 8", got)
	}
}

func TestATopicIDOfZerosIsUnknown(t *testing.T) {
	const zeros = "00000000000000000000000000000000"
	for _, c := range []struct{ stored, given, want string }{{zeros, "b", "b"}, {"a", zeros, "a"}, {"", zeros, ""}} {
		s := running()
		s.TopicID = c.stored
		out, err := Open(s, Facts{Sinks: []string{"kafka"}, TopicID: c.given}, now)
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
		"lost after a crash":      {running(), marks{"redis": at(7, 60)}, 60},
		"lost after a clean stop": {running(), marks{"redis": at(7, 40)}, 0},
		"not lost":                {running(), marks{"kafka": at(7, 50), "redis": at(7, 60)}, 0},
		"after the old job":       {withHash(running(), "45"), marks{"redis": at(7, 60)}, 0},
		"a first start":           {State{}, nil, 0},
	} {
		if out, _ := Open(c.state, Facts{Sinks: []string{"redis", "kafka"}, Marks: c.marks}, now); out.MayRepeatUntil != c.want {
			t.Errorf("%s: got %d, want %d", name, out.MayRepeatUntil, c.want)
		}
	}
}
