package sink

import (
	"fmt"
	"slices"
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
)

func TestARejectedWriteDropsItsGroupAndNoOther(t *testing.T) {
	to := &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{}}}
	b := NewDirectBatch([][]*publisherv1.DirectWrite{
		{{Destination: to, Key: []byte("a"), Value: []byte{}, Partition: 3, Timestamp: 7}},
		{},
		{{Destination: to, Key: []byte("b"), Partition: 3}, {Destination: to, Key: []byte("bad")}},
		{{Destination: to, Key: []byte("c"), Partition: 1}},
	})
	for w := range b.WritesFrom(nil) {
		if string(w.Key) == "bad" {
			b.Reject(w, "BAD", "")
		}
	}
	b.DropRejected()
	var got []string
	for w := range b.WritesFrom(nil) {
		got = append(got, fmt.Sprintf("%s group=%d partition=%d time=%d null=%t", w.Key, w.Offset, w.Source.Number, w.Timestamp, w.Value == nil))
	}
	if want := []string{"a group=0 partition=3 time=7 null=false", "c group=3 partition=1 time=0 null=true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
