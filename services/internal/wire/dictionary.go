package wire

import (
	"fmt"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// With a thousand tables, nearly every write of a batch has a different destination, and encoding the
// destinations would cost more than encoding the rows. So a stream sends each destination only once. Both
// ends keep a dictionary of the destinations sent so far, and a batch refers to them by index.

// maxDictionarySize is the size above which the dictionary is emptied. It needs a bound, because dead letters
// keep creating new destinations.
const maxDictionarySize = 1 << 14

// DestinationEncoder is the sender's dictionary. It identifies a destination by its address, so a destination
// must never be modified once it has been encoded.
type DestinationEncoder struct {
	indexes map[*flowv1.Destination]uint32
}

// Encode removes from b.Destinations those that the stream has already sent, and sets b.DictionaryIndexes.
func (e *DestinationEncoder) Encode(b *flowv1.Writes) {
	if e.indexes == nil || len(e.indexes) > maxDictionarySize {
		e.indexes, b.ResetDictionary = map[*flowv1.Destination]uint32{}, true
	}
	all := b.Destinations
	b.Destinations, b.DictionaryIndexes = nil, make([]uint32, len(all))
	for i, d := range all {
		index, sent := e.indexes[d]
		if !sent {
			index = uint32(len(e.indexes))
			e.indexes[d], b.Destinations = index, append(b.Destinations, d)
		}
		b.DictionaryIndexes[i] = index
	}
}

// DestinationDecoder is the receiver's dictionary. It must get every batch of the stream, in order.
type DestinationDecoder struct {
	dictionary []*flowv1.Destination
}

// Decode restores b.Destinations to what it was before Encode.
func (d *DestinationDecoder) Decode(b *flowv1.Writes) error {
	if b.ResetDictionary {
		d.dictionary = nil
	}
	if len(b.DictionaryIndexes) == 0 {
		return nil
	}
	if len(d.dictionary) > maxDictionarySize {
		return fmt.Errorf("the stream has sent more than %d destinations, and must forget them", maxDictionarySize)
	}
	d.dictionary = append(d.dictionary, b.Destinations...)
	b.Destinations = make([]*flowv1.Destination, len(b.DictionaryIndexes))
	for i, index := range b.DictionaryIndexes {
		if int(index) >= len(d.dictionary) {
			return fmt.Errorf("it names destination %d of the %d remembered", index, len(d.dictionary))
		}
		b.Destinations[i] = d.dictionary[index]
	}
	return nil
}
