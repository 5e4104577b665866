package wire

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"google.golang.org/protobuf/proto"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

func TestDestinationsAreSentOnceAndDecodedInOrder(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var usual []*flowv1.Destination
	for i := range 50 {
		usual = append(usual, &flowv1.Destination{Route: strconv.Itoa(i)})
	}
	var sender DestinationEncoder
	var receiver DestinationDecoder
	resent, resets := 0, 0
	for range 200 {
		var want []*flowv1.Destination
		for range rng.IntN(2) * 1000 {
			want = append(want, usual[rng.IntN(len(usual))], &flowv1.Destination{Route: "once" + strconv.Itoa(rng.Int())})
		}
		sent := &flowv1.Writes{Destinations: slices.Clone(want)}
		sender.Encode(sent)
		if resent += len(sent.Destinations) - len(want)/2; sent.ResetDictionary {
			resets++
		}
		got := proto.CloneOf(sent)
		if err := receiver.Decode(got); err != nil || !slices.EqualFunc(got.Destinations, want, func(a, b *flowv1.Destination) bool { return a.Route == b.Route }) {
			t.Fatalf("the destinations differ, error %v", err)
		}
	}
	if resets < 3 || resent > resets*len(usual) {
		t.Errorf("the usual destinations were sent %d times, in %d dictionaries", resent, resets)
	}
	if receiver.Decode(&flowv1.Writes{ResetDictionary: true, DictionaryIndexes: []uint32{0}}) == nil {
		t.Error("a forgotten destination was accepted")
	}
}
