package chaos_test

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// readRaw calls visit with every record of a topic, including aborted records and markers.
func (w *workloadRun) readRaw(topic string, visit func(*kgo.Record)) {
	ends := w.EndOffsets(topic)
	client := w.Client(kgo.ConsumeTopics(topic), kgo.KeepControlRecords())
	defer client.Close()
	testbed.Eventually(w.t, "the end of "+topic, func() error {
		for record := range client.PollFetches(nil).RecordsAll() { //nolint:staticcheck // A nil context makes the poll return at once.
			if visit(record); record.Offset+1 >= ends[record.Partition] {
				delete(ends, record.Partition)
			}
		}
		for partition, end := range ends {
			if end > 0 {
				return fmt.Errorf("partition %d is not read up to %d", partition, end)
			}
		}
		return nil
	})
}

// isAbort reports whether a record is an abort marker: a control record whose key has version 0 and type 0.
func isAbort(r *kgo.Record) bool { return r.Attrs.IsControl() && string(r.Key) == "\x00\x00\x00\x00" }

// countAborts counts the markers of aborted transactions in the topics that the pipeline writes.
func (w *workloadRun) countAborts() (count int) {
	for _, topic := range []string{w.facts, "shunt." + w.Pipeline.Name + ".dead"} {
		w.readRaw(topic, func(r *kgo.Record) {
			if isAbort(r) {
				count++
			}
		})
	}
	return count
}

// saveTransactionLogs adds two files to a failed run's logs. They show which producer wrote
// each fact and each mark, and how each transaction ended.
func (w *workloadRun) saveTransactionLogs() {
	for name, topic := range map[string]string{"facts": w.facts, "group-offsets": "__consumer_offsets"} {
		var text strings.Builder
		w.readRaw(topic, func(r *kgo.Record) {
			what := fmt.Sprintf("%.60q %.60q", r.Key, r.Value)
			if isAbort(r) {
				what = "ABORT"
			} else if r.Attrs.IsControl() {
				what = "COMMIT"
			}
			fmt.Fprintf(&text, "%s %d/%d producer %d epoch %d %s\n", r.Timestamp.Format("15:04:05.000"), r.Partition, r.Offset, r.ProducerID, r.ProducerEpoch, what)
		})
		w.AddLogFile(name, text.String())
	}
}
