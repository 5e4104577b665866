package replay

import (
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

func recordAt(partition int32, offset int64) route.Record {
	return route.Record{RecordID: route.RecordID{Source: mark.Partition{Topic: "t", Number: partition}, Offset: offset}, Timestamp: 5}
}

func toRedis(keep ...string) *flowv1.Destination {
	return &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{KeepColumns: keep}}}
}

func (c Contest) entered(record route.Record) *Attempt {
	a := Choose(Letter{}, dissect("a1:redis"))
	c.Enter(a, record)
	return a
}

func TestOfTwoLettersWithOneKeyAndTimeOneIsWritten(t *testing.T) {
	c, records := Contest{}, []route.Record{recordAt(0, 1), recordAt(1, 1)}
	first, second := c.entered(records[0]), c.entered(records[1])
	for _, record := range records {
		c.Observe(record, toRedis(), nil)
	}
	a, _ := first.Items()
	if b, _ := second.Items(); len(a)+len(b) != 1 {
		t.Errorf("they write %v and %v", a, b)
	}
}

func TestALaterUpdateThatKeepsAColumnDoesNotSettleALetter(t *testing.T) {
	for want, later := range map[string][]*flowv1.Destination{
		ReasonPartlySuperseded: {toRedis("body")},
		"":                     {toRedis("body"), toRedis()},
	} {
		c := Contest{}
		a := c.entered(recordAt(0, 1))
		for i, to := range later {
			c.Observe(recordAt(0, int64(2+i)), to, nil)
		}
		a.Settle()
		if items, _ := a.Items(); len(items) > 0 || a.Failure.GetReason() != want {
			t.Errorf("it writes %v and fails with %v; want nothing and %q", items, a.Failure, want)
		}
	}
}
