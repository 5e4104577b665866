package wire

import (
	"fmt"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// With a thousand tables, nearly every write of a batch has a destination of
// its own, and to encode those would cost more than the rows. So a stream sends
// each destination once, and both its ends keep a list of them.

// maxDictionarySize bounds that list. Dead letters make destinations without end.
const maxDictionarySize = 1 << 14

// DestinationEncoder is the sending end. It tells destinations apart by address, so they must never change.
type DestinationEncoder struct {
	indexes map[*flowv1.Destination]uint32
}

// Encode leaves out of a batch the destinations that the stream has sent before.
func (a *DestinationEncoder) Encode(b *flowv1.Writes) {
	if a.indexes == nil || len(a.indexes) > maxDictionarySize {
		a.indexes, b.ResetDictionary = map[*flowv1.Destination]uint32{}, true
	}
	all := b.Destinations
	b.Destinations, b.DictionaryIndexes = nil, make([]uint32, len(all))
	for i, d := range all {
		place, sent := a.indexes[d]
		if !sent {
			place = uint32(len(a.indexes))
			a.indexes[d], b.Destinations = place, append(b.Destinations, d)
		}
		b.DictionaryIndexes[i] = place
	}
}

// DestinationDecoder is the receiving end.
type DestinationDecoder struct {
	dictionary []*flowv1.Destination
}

// Decode gives a batch all its destinations back.
func (e *DestinationDecoder) Decode(b *flowv1.Writes) error {
	if b.ResetDictionary {
		e.dictionary = nil
	}
	if len(b.DictionaryIndexes) == 0 {
		return nil
	}
	if len(e.dictionary) > maxDictionarySize {
		return fmt.Errorf("the stream has sent more than %d destinations, and must forget them", maxDictionarySize)
	}
	e.dictionary = append(e.dictionary, b.Destinations...)
	b.Destinations = make([]*flowv1.Destination, len(b.DictionaryIndexes))
	for i, place := range b.DictionaryIndexes {
		if int(place) >= len(e.dictionary) {
			return fmt.Errorf("it names destination %d of the %d remembered", place, len(e.dictionary))
		}
		b.Destinations[i] = e.dictionary[place]
	}
	return nil
}
