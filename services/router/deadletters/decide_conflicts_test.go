package deadletters

import (
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

func recordAt(partition int32, offset int64) route.Record {
	return route.Record{Source: mark.Partition{Topic: "t", Number: partition}, Offset: offset, Timestamp: 5}
}

func toRedis(keep ...string) *flowv1.Destination {
	return &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{KeepColumns: keep}}}
}

// trackRedisWrite tracks an attempt with one write to Redis, and returns the attempt.
func trackRedisWrite(c conflictTracker, record route.Record) *attempt {
	a := chooseWrites(letterContext{}, parseAnalysis("a1:redis"))
	c.track(a, record)
	return a
}

func TestOfTwoLettersWithOneKeyAndTimeOneIsWritten(t *testing.T) {
	c, records := conflictTracker{}, []route.Record{recordAt(0, 1), recordAt(1, 1)}
	first, second := trackRedisWrite(c, records[0]), trackRedisWrite(c, records[1])
	for _, record := range records {
		c.observe(record, toRedis(), nil)
	}
	a, _ := first.remainingWrites()
	if b, _ := second.remainingWrites(); len(a)+len(b) != 1 {
		t.Errorf("they write %v and %v", a, b)
	}
}

func TestALaterUpdateThatKeepsAColumnDoesNotCloseALetter(t *testing.T) {
	for want, later := range map[string][]*flowv1.Destination{
		reasonPartlySuperseded: {toRedis("body")},
		"":                     {toRedis("body"), toRedis()},
	} {
		c := conflictTracker{}
		a := trackRedisWrite(c, recordAt(0, 1))
		for i, to := range later {
			c.observe(recordAt(0, int64(2+i)), to, nil)
		}
		a.failIfPartlySuperseded()
		if writes, _ := a.remainingWrites(); len(writes) > 0 || a.failure.GetReason() != want {
			t.Errorf("it writes %v and fails with %v; want nothing and %q", writes, a.failure, want)
		}
	}
}
