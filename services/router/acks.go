package router

import "sync"

// ackLedger turns the publisher's acks into the ingest's. One request of the
// ingest can make several batches of writes, and is acked with the last of them.
type ackLedger struct {
	mu sync.Mutex
	// completes has an entry for each batch after settled: the request that it completes, or 0.
	completes []uint64
	settled   uint64
}

// next numbers a batch.
func (l *ackLedger) next(completes uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.completes = append(l.completes, completes)
	return l.settled + uint64(len(l.completes))
}

// settle takes a cumulative ack, and returns the last request that it completes, or 0.
func (l *ackLedger) settle(sequence uint64) (request uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.settled < sequence && len(l.completes) > 0; l.settled, l.completes = l.settled+1, l.completes[1:] {
		request = max(request, l.completes[0])
	}
	return request
}
