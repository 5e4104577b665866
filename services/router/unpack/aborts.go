package unpack

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// aborts holds, by producer, the ascending first offsets of the aborted transactions whose markers are still to come.
type aborts map[int64][]int64

func newAborts(listed []*flowv1.AbortedTransaction) aborts {
	if len(listed) == 0 {
		return nil
	}
	a := aborts{}
	for _, t := range listed {
		a[t.ProducerId] = append(a[t.ProducerId], t.FirstOffset)
	}
	for _, offsets := range a { // A broker may list them in any order.
		slices.Sort(offsets)
	}
	return a
}

// covers says whether a transactional batch belongs to an aborted transaction.
func (a aborts) covers(b *kmsg.RecordBatch) bool {
	offsets := a[b.ProducerID]
	return len(offsets) > 0 && b.FirstOffset >= offsets[0]
}

// noteMarker takes the key of a marker that covers holds for: two bytes of version and two of type, which is 0 for an abort.
func (a aborts) noteMarker(producer int64, key []byte) {
	if len(key) >= 4 && key[2] == 0 && key[3] == 0 {
		a[producer] = a[producer][1:]
	}
}
