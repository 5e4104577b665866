package router

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

type seenFixture struct {
	*testing.T
	store *miniredis.Miniredis
	state redisState
	now   time.Time
}

func newSeenFixture(t *testing.T) *seenFixture {
	f := &seenFixture{T: t, store: miniredis.RunT(t), now: time.Date(2026, 3, 1, 23, 0, 0, 0, time.UTC)}
	turn := make(chan struct{})
	close(turn)
	f.state = redisState{client: redis.NewClient(&redis.Options{Addr: f.store.Addr()}), group: "g", sightings: relay{turn, func() {}}}
	f.useTopic("first")
	return f
}

func (f *seenFixture) useTopic(id string) {
	f.state.holders = newHolders([]*flowv1.Partition{{Topic: "t", TopicId: []byte(id)}, {Topic: "t", Partition: 1, TopicId: []byte(id)}})
}

// claim asks for n keys of a day of March, and says how many the record holds, or -1 for a forgotten day.
func (f *seenFixture) claim(date, n int, partition int32, offset int64) (held int) {
	f.store.SetTime(f.now)
	at := route.RecordID{Source: mark.Partition{Topic: "t", Number: partition}, Offset: offset}
	day := &route.FirstSeenDay{Route: "r", Date: fmt.Sprint(date), End: time.Date(2026, 3, date+1, 0, 0, 0, 0, time.UTC), Keep: time.Hour}
	for i := range n {
		day.Claims = append(day.Claims, route.FirstSeenClaim{Key: [16]byte{byte(i), byte(i >> 8)}, At: at})
	}
	if check(f, f.state.ClaimFirstSeen(f.Context(), []*route.FirstSeenDay{day})); day.Forgotten {
		return -1
	}
	return len(slices.DeleteFunc(day.Claims, func(s route.FirstSeenClaim) bool { return s.At != at }))
}

func (f *seenFixture) expect(what string, got, want int) {
	if f.Helper(); got != want {
		f.Errorf("%s holds %d keys, want %d", what, got, want)
	}
}

func TestAKeyStaysWithItsFirstRecord(t *testing.T) {
	f := newSeenFixture(t)
	f.expect("the first record", f.claim(1, 1100, 0, 100), 1100)
	f.expect("a later one", f.claim(1, 1105, 0, 1000), 5)
	f.expect("a lower offset of another partition", f.claim(1, 1, 1, 0), 0)
	f.expect("its replay", f.claim(1, 1, 0, 100), 1)
	f.expect("the next day", f.claim(2, 1, 0, 1000), 1)
	f.expect("an earlier record, in a rebuild", f.claim(1, 1, 0, 99), 1)
	f.expect("the record that it displaced", f.claim(1, 1, 0, 100), 0)
	f.useTopic("recreated")
	f.expect("the same offset of a new topic", f.claim(1, 1, 0, 99), 0)
}

func TestADayIsForgottenOnlyWhileItsRouteRunsAndNeverStartsAgain(t *testing.T) {
	f := newSeenFixture(t)
	f.claim(1, 1, 0, 5)
	f.now = f.now.AddDate(0, 0, 9)
	f.claim(10, 1, 0, 6)
	// Of an hour to midnight and an hour to keep, the outage has taken ten minutes.
	for range 21 {
		f.now = f.now.Add(5 * time.Minute)
		f.expect("a replay", f.claim(1, 1, 0, 5), 1)
	}
	f.now = f.now.Add(5 * time.Minute)
	f.expect("a new day", f.claim(11, 1, 0, 7), 1)
	if f.store.Exists("shunt:seen:r:g:1") {
		t.Error("the day's keys remain")
	}
	f.expect("a late record", f.claim(1, 2, 0, 8), -1)
	f.expect("a day before the forgotten one", f.claim(0, 1, 0, 9), -1)
	for date, want := range map[string]bool{"0": true, "1": true, "11": false, "12": false} {
		day := &route.FirstSeenDay{Route: "r", Date: date, Claims: make([]route.FirstSeenClaim, 1)}
		if check(t, f.state.peek(t.Context(), day, func(_ string, asker route.RecordID) route.RecordID { return asker })); day.Forgotten != want {
			t.Errorf("a look at day %s: forgotten is %v", date, day.Forgotten)
		}
	}
	for _, key := range f.store.Keys() {
		if f.store.TTL(key) != 0 {
			t.Errorf("%s has a time to live, so Redis may evict it", key)
		}
	}
}

func TestExplainRemembersItsOwnRecordsAndWritesNothing(t *testing.T) {
	store := miniredis.RunT(t)
	check(t, store.Set("U:1", `{"name":"n"}`))
	cfg, err := config.Parse("", fmt.Appendf(nil, `{pipeline: p, redis: {url: "redis://%s"}, opensearch: {url: "http://127.0.0.1:9200"}, sources: [{topic: in, format: json}],
		routes: [{name: r, first_seen: {key: "{pk}", time: row.ts, zone: UTC}, lookup: {u: "U:{pk}"}, select: {name: u.name}, opensearch: {index: "i_{date}"}}]}`, store.Addr()))
	check(t, err)
	explainer, err := NewExplainer(cfg, nil, nil)
	check(t, err)
	defer explainer.Close()
	var said []string
	for range 2 {
		explanation, err := explainer.Explain(t.Context(), "in", nil, []byte(`{"id":1,"ts":1772380800000}`))
		check(t, err)
		e := explanation.Rows[0].Routes[0]
		said = append(said, e.Verdict.String(), e.Reason)
		for _, o := range e.Outputs {
			said = append(said, o.Index, o.GetKey(), o.GetValue())
		}
	}
	const want = `VERDICT_TAKEN  i_2026-03-01 1 {"name":"n"} VERDICT_SKIPPED first_seen`
	if got := strings.Join(said, " "); got != want || len(store.Keys()) != 1 {
		t.Errorf("got %s, and the keys %q", got, store.Keys())
	}
}
