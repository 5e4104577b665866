package redisstate

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type firstSeenFixture struct {
	*testing.T
	redis  *miniredis.Miniredis
	client *Client
	stream *StreamState
	now    time.Time
}

func newFirstSeenFixture(t *testing.T) *firstSeenFixture {
	f := &firstSeenFixture{T: t, redis: miniredis.RunT(t), now: time.Date(2026, 3, 1, 23, 0, 0, 0, time.UTC)}
	f.client = &Client{redis: redis.NewClient(&redis.Options{Addr: f.redis.Addr()}), group: "g"}
	f.stream = f.client.NewStreamState()
	f.useTopicID("first")
	return f
}

func (f *firstSeenFixture) useTopicID(id string) {
	f.stream.SetPartitions([]*flowv1.Partition{{Topic: "t", TopicId: []byte(id)}, {Topic: "t", Partition: 1, TopicId: []byte(id)}})
}

// claim lets one record claim n keys of a day in March. It returns how many of the keys the record holds, or -1 for a forgotten day.
func (f *firstSeenFixture) claim(date, n int, partition int32, offset int64) (held int) {
	f.redis.SetTime(f.now)
	at := route.RecordID{Source: mark.Partition{Topic: "t", Number: partition}, Offset: offset}
	day := &route.FirstSeenDay{Route: "r", Date: fmt.Sprint(date), End: time.Date(2026, 3, date+1, 0, 0, 0, 0, time.UTC), Keep: time.Hour}
	for i := range n {
		day.Claims = append(day.Claims, route.FirstSeenClaim{Key: [16]byte{byte(i), byte(i >> 8)}, At: at})
	}
	input := f.stream.NextInput()
	defer input.Finish()
	if check(f, input.ClaimFirstSeen(f.Context(), []*route.FirstSeenDay{day})); day.Forgotten {
		return -1
	}
	return len(slices.DeleteFunc(day.Claims, func(s route.FirstSeenClaim) bool { return s.At != at }))
}

func (f *firstSeenFixture) expectHeld(what string, got, want int) {
	if f.Helper(); got != want {
		f.Errorf("%s holds %d keys, want %d", what, got, want)
	}
}

func TestAKeyStaysWithItsFirstRecord(t *testing.T) {
	f := newFirstSeenFixture(t)
	f.expectHeld("the first record", f.claim(1, 1100, 0, 100), 1100)
	f.expectHeld("a later record", f.claim(1, 1105, 0, 1000), 5)
	f.expectHeld("a lower offset of another partition", f.claim(1, 1, 1, 0), 0)
	f.expectHeld("the first record, reread", f.claim(1, 1, 0, 100), 1)
	f.expectHeld("the next day", f.claim(2, 1, 0, 1000), 1)
	f.expectHeld("an earlier record, in a rebuild", f.claim(1, 1, 0, 99), 1)
	f.expectHeld("the record that it displaced", f.claim(1, 1, 0, 100), 0)
	f.useTopicID("recreated")
	f.expectHeld("the same offset of a new topic", f.claim(1, 1, 0, 99), 0)
}

func TestADayIsForgottenOnlyWhileItsRouteRunsAndNeverStartsAgain(t *testing.T) {
	f := newFirstSeenFixture(t)
	f.claim(1, 1, 0, 5)
	f.now = f.now.AddDate(0, 0, 9)
	f.claim(10, 1, 0, 6)
	// The day expires after two hours: one until midnight, and one of Keep. The outage of nine days counts as ten minutes.
	for range 21 {
		f.now = f.now.Add(5 * time.Minute)
		f.expectHeld("a reread record", f.claim(1, 1, 0, 5), 1)
	}
	f.now = f.now.Add(5 * time.Minute)
	f.expectHeld("a new day", f.claim(11, 1, 0, 7), 1)
	if f.redis.Exists("shunt:seen:r:g:1") {
		t.Error("the day's keys remain")
	}
	f.expectHeld("a late record", f.claim(1, 2, 0, 8), -1)
	f.expectHeld("a day before the forgotten one", f.claim(0, 1, 0, 9), -1)
	for date, want := range map[string]bool{"0": true, "1": true, "11": false, "12": false} {
		day := &route.FirstSeenDay{Route: "r", Date: date, Claims: make([]route.FirstSeenClaim, 1)}
		if check(t, f.client.readFirstSeen(t.Context(), day, func(_ string, claimant route.RecordID) route.RecordID { return claimant })); day.Forgotten != want {
			t.Errorf("reading day %s: forgotten is %v", date, day.Forgotten)
		}
	}
	for _, key := range f.redis.Keys() {
		if f.redis.TTL(key) != 0 {
			t.Errorf("%s has a time to live, so Redis may evict it", key)
		}
	}
}
