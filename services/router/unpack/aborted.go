package unpack

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
)

// abortedTransactions holds the aborted transactions whose abort markers have not been read yet.
// It maps a producer id to the first offsets of that producer's transactions, in ascending order.
type abortedTransactions map[int64][]int64

func newAbortedTransactions(listed []*flowv1.AbortedTransaction) abortedTransactions {
	if len(listed) == 0 {
		return nil
	}
	a := abortedTransactions{}
	for _, t := range listed {
		a[t.ProducerId] = append(a[t.ProducerId], t.FirstOffset)
	}
	for _, offsets := range a { // A broker may list the transactions in any order.
		slices.Sort(offsets)
	}
	return a
}

// contains says whether a transactional record batch belongs to an aborted transaction.
func (a abortedTransactions) contains(b *kmsg.RecordBatch) bool {
	offsets := a[b.ProducerID]
	return len(offsets) > 0 && b.FirstOffset >= offsets[0]
}

// applyMarker ends the producer's oldest aborted transaction, if the marker is an abort marker.
// Call it only for a record batch for which contains is true. A marker's key has two bytes
// of version and two bytes of type, and type 0 is an abort.
func (a abortedTransactions) applyMarker(producer int64, key []byte) {
	if len(key) >= 4 && key[2] == 0 && key[3] == 0 {
		a[producer] = a[producer][1:]
	}
}
