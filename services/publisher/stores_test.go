package publisher

import (
	"testing"
	"testing/synctest"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

func TestAChunkWaitsForMoreBatchesOnlyUnderABacklog(t *testing.T) {
	for name, c := range map[string]struct {
		backlog, closed bool
		bytes, queued   int
		wantBatches     int
		wantWait        time.Duration
	}{
		"light traffic":      {queued: 3, wantBatches: 4},
		"a backlog":          {backlog: true, queued: 3, wantBatches: 4, wantWait: chunkLinger},
		"a full chunk":       {backlog: true, bytes: chunkBytes / 2, queued: 3, wantBatches: 2},
		"the stream's end":   {backlog: true, closed: true, queued: 1, wantBatches: 2},
		"a very large batch": {backlog: true, bytes: 3 * queueBytes, queued: 1, wantBatches: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, queue := &sink.Batch{Writes: &flowv1.Writes{Backlog: c.backlog}, Data: make([]byte, c.bytes)}, make(chan *sink.Batch, c.queued)
			for range c.queued {
				queue <- b
			}
			if c.closed {
				close(queue)
			}
			start := time.Now()
			if got := len(collectChunk(b, queue)); got != c.wantBatches || time.Since(start) != c.wantWait {
				t.Errorf("%s: %d batches after %v", name, got, time.Since(start))
			}
		})
	}
}
