package replay

import (
	"fmt"
	"strings"
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// partsOf reads parts such as "a1:kafka", for route a, row 1. All Redis writes have one key.
func partsOf(text string) (parts []route.Part) {
	for word := range strings.FieldsSeq(text) {
		part := route.Part{Route: word[:1], Row: int(word[1] - '1'), Item: &publisherv1.Item{Value: []byte(word), Destination: &flowv1.Destination{}}}
		switch word[3:] {
		case "kafka":
			part.Item.Destination.Sink = &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{}}
		case "redis":
			part.Item.Destination.Sink = &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{}}
		default:
			part.Item, part.Failure = nil, &flowv1.DeadLetter{Reason: word[3:]}
		}
		parts = append(parts, part)
	}
	return parts
}

func TestALetterStandsForWhatWasNotDelivered(t *testing.T) {
	type letter = deadletter.Letter
	for _, c := range []struct {
		letter      letter
		parts, want string
	}{
		{letter{}, "a1:kafka b1:redis", "[a1:kafka b1:redis]"},
		{letter{}, "a1:kafka b1:BAD", "BAD"},
		{letter{Route: "a"}, "a1:kafka b1:kafka c1:BAD", "[a1:kafka]"},
		{letter{Route: "a"}, "b1:kafka", "[]"},
		{letter{Route: "a", Rows: "2-3"}, "a2:kafka a3:kafka a4:kafka a1:BAD", "[a2:kafka a3:kafka]"},
		{letter{Route: "a", Rows: "2-3"}, "a2:kafka a3:BAD", "BAD"},
		{letter{Route: "a", Rows: "1"}, "a1:kafka a1:redis a2:redis", "[a1:kafka]"},
		{letter{Route: "a", Rows: "2"}, "a1:redis a2:redis", "[a2:redis]"},
		{letter{Route: "a", Rows: "?"}, "a1:kafka", ReasonAmbiguous},
		{letter{Route: "a", Sink: "redis"}, "a1:kafka a1:redis", "[a1:redis]"},
		{letter{Route: "a", Sink: "kafka", Rows: "1", Outputs: "2", OutputCount: 2}, "a1:kafka a2:kafka a2:redis a3:kafka", "[a3:kafka]"},
		{letter{Route: "a", Sink: "kafka", Outputs: "2", OutputCount: 2}, "a1:kafka a2:kafka a3:kafka", ReasonAmbiguous},
	} {
		attempt := Choose(c.letter, partsOf(c.parts))
		items, _ := attempt.Items()
		var values []string
		for _, item := range items {
			values = append(values, string(item.Value))
		}
		got := fmt.Sprint(values)
		if attempt.Failure != nil && items == nil {
			got = attempt.Failure.Reason
		}
		if got != c.want {
			t.Errorf("%+v of %s: got %s, want %s", c.letter, c.parts, got, c.want)
		}
	}
}
