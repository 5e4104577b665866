package chaos_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const crossPartitionRowCount = 30

// changeRowsAcrossPartitions changes the same rows three times, each time in random
// partitions, while one ingest or all ingests are frozen. The history supports only keys
// that stay in one partition, so these rows are checked separately.
func (w *workloadRun) changeRowsAcrossPartitions(rng *rand.Rand) {
	w.writeAndCatchUp()
	behind := w.Pipeline.Replicas(testbed.Ingest)
	if rng.IntN(2) == 0 {
		behind = behind[:1]
	}
	for _, ingest := range behind {
		ingest.Pause()
	}
	for range 3 {
		var records []*kgo.Record
		for i := range crossPartitionRowCount {
			row, op, partition := fmt.Sprintf(`{"id":"r%d","v":%d}`, i, rng.Uint32()), chaos.Pick(rng, "update", "update", "delete"), w.anyPartition(rng)
			key := fmt.Sprint("DIM:USER_INFO:r", i)
			if w.crossPartitionRows[key] = row; op == "delete" {
				w.crossPartitionRows[key] = ""
			}
			records = append(records, &kgo.Record{
				Topic: w.source, Partition: partition, Key: fmt.Appendf(nil, `{"table":"user_info","partition":%d,"pk.id":"r%d"}`, partition, i),
				Value: fmt.Appendf(nil, `{"database":"shop","table":"user_info","type":%q,"ts":1767225600,"data":%s}`, op, row),
			})
		}
		w.must(w.producer.ProduceSync(w.t.Context(), records...).FirstErr())
		time.Sleep(1100 * time.Millisecond)
	}
	for _, ingest := range behind {
		ingest.Resume()
	}
	w.writeAndCatchUp()
	w.firstSeekable = w.nextNumber() // A seek of one partition would put that partition's older rows back.
	w.expect(history.InOrder, w.checkCrossPartitionRows())
}

// checkCrossPartitionRows returns an error unless Redis has the latest change of each row in crossPartitionRows.
func (w *workloadRun) checkCrossPartitionRows() error {
	keys := slices.Sorted(maps.Keys(w.crossPartitionRows))
	if len(keys) == 0 {
		return nil
	}
	values, err := w.Redis.MGet(w.t.Context(), keys...).Result()
	if got := rowsOf(keys, values); err == nil && !maps.Equal(got, w.crossPartitionRows) {
		return fmt.Errorf("the rows that changed partitions are %v, not %v", got, w.crossPartitionRows)
	}
	return err
}
