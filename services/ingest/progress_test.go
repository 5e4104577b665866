package ingest

import (
	"testing"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/ingest/fetch"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func messageOf(from int64, size int) *fetch.Message {
	return &fetch.Message{Fetched: &flowv1.Fetched{Partitions: []*flowv1.PartitionData{{Topic: "t", From: from, Until: from + 10}}}, Data: make([]byte, size)}
}

func TestOnlyAckedRangesAreCommitted(t *testing.T) {
	source := mark.Partition{Topic: "t"}
	p := newProgress([]mark.Partition{source})
	p.owned[source].start(&keeperv1.PartitionOffsets{Sinks: map[string]*flowv1.Position{
		"redis": {Timeline: 2, Offset: 10}, "kafka": {Timeline: 1, Offset: 25},
	}}, nil)
	for from := int64(10); from < 40; from += 10 {
		if _, added := p.addToWindow(messageOf(from, windowBytes/3+1), time.Time{}); !added {
			t.Fatal("the window is full too soon")
		}
	}
	if _, added := p.addToWindow(messageOf(40, 1), time.Time{}); added || len(p.takeUncommitted()) > 0 {
		t.Fatal("the window has no bound, or something unacked was committed")
	}
	for _, step := range []struct {
		ack          uint64
		redis, kafka int64
	}{{1, 20, 25}, {3, 40, 40}} {
		p.ack(step.ack, time.Time{})
		if got := p.takeUncommitted()[0].Sinks; got["redis"].Offset != step.redis || got["kafka"].Offset != step.kafka || got["redis"].Timeline != 2 {
			t.Errorf("after ack %d: %v", step.ack, got)
		}
	}
	if _, added := p.addToWindow(messageOf(40, 1), time.Time{}); !added {
		t.Error("acks made no room")
	}
}

func TestTheAckDelayIsThatOfTheLastAckOrOfTheOldestFetch(t *testing.T) {
	p, start := newProgress(nil), time.Now()
	p.addToWindow(&fetch.Message{Fetched: &flowv1.Fetched{}}, start)
	if got := p.ackDelay(start.Add(time.Second)); got != time.Second {
		t.Errorf("before the ack: %s", got)
	}
	p.ack(1, start.Add(2*time.Second))
	if got := p.ackDelay(start.Add(time.Hour)); got != 2*time.Second {
		t.Errorf("after the ack: %s", got)
	}
}
