package chaos_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func (w *workloadRun) sourceFaults() []chaos.Fault {
	return []chaos.Fault{
		{Name: "source written in transactions", Inject: w.writeInTransactions},
		{Name: "source compacted", Inject: w.compact},
		{Name: "source given another partition", Inject: w.addPartition},
		{Name: "rows change partitions", Inject: w.changeRowsAcrossPartitions},
	}
}

// lastFaults returns the faults that remove records from the source permanently. They must
// run last, because Redis cannot be fully rebuilt after them.
func (w *workloadRun) lastFaults() []chaos.Fault {
	faults := []chaos.Fault{
		{Name: "source trimmed past the offset", Inject: w.trim},
		{Name: "source recreated and grown past the offset", Inject: w.recreate},
	}
	if w.Setup.Brokers == 1 {
		return slices.Insert(faults, 0, chaos.Fault{Name: "source loses its tail", Inject: w.loseTail})
	}
	return faults
}

// loseTail has the broker lose delivered records while the ingests are down. New records
// then get the offsets of the lost records.
func (w *workloadRun) loseTail(rng *rand.Rand) {
	partition, resume := w.anyPartition(rng), w.pauseLoad()
	w.write(5 * int(w.partitions))
	w.catchUp()
	for _, ingest := range w.Pipeline.Replicas(testbed.Ingest) {
		ingest.Kill()
	}
	cut, first := w.LoseLastRecordBatch(w.t, w.source, partition), w.nextNumber()
	w.withHistory(func(h *history.History) {
		h.Truncate(partition, cut)
		// The offsets hash still refers to the lost records.
		h.AllowRewind(partition, first, history.Indefinitely)
	})
	w.renewProducer()
	w.write(10 * int(w.partitions))
	w.Pipeline.Start()
	resume()
	seekCommand := w.expectHalt(partition, "OUT_OF_RANGE")
	w.expectOthersContinue(partition)
	w.runSuggested(seekCommand)
	w.withHistory(func(h *history.History) { h.AllowRewind(partition, first, first) })
}

func (w *workloadRun) markUnreadable(messages []message, gone func(message) bool) {
	w.withHistory(func(*history.History) {
		for _, m := range messages {
			m.Unreadable = gone(m)
		}
	})
}

// writeInTransactions writes to the source in transactions, and aborts some. The source then
// ends with markers, which the pipeline's offsets must pass although no record follows.
func (w *workloadRun) writeInTransactions(rng *rand.Rand) {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	ctx, client := w.t.Context(), w.newProducer(kgo.TransactionalID(w.source), kgo.TransactionTimeout(testbed.Patience))
	defer client.Close()
	for i := range 8 {
		messages, abort := w.nextMessages(1+rng.IntN(40)), rng.IntN(2) == 0
		w.markUnreadable(messages, func(message) bool { return abort })
		w.must(client.BeginTransaction())
		w.must(w.send(ctx, client, messages))
		if i == 4 {
			w.Kill(rng, chaos.Pick(rng, w.Pipeline.Replicas(testbed.Ingest, testbed.Publisher)...))
		}
		w.must(client.EndTransaction(ctx, kgo.TransactionEndTry(!abort)))
	}
	w.Read(w.source) // Wait for the markers, which the broker writes after its response to EndTxn.
	w.catchUp()
}

// compact has Kafka compact away records that the pipeline has not read yet.
func (w *workloadRun) compact(*rand.Rand) {
	defer w.pauseLoad()()
	w.Stop(w.Pipeline.Replicas(testbed.Ingest)...)
	unread := w.write(300 * int(w.partitions))
	w.configureSource(map[string]string{"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"})
	retained := map[string]bool{}
	testbed.Eventually(w.t, "the source to be compacted", func() (err error) {
		// Each of these records starts a new segment, so that the previous segment can be compacted.
		// Their keys are new, so they replace no record.
		time.Sleep(300 * time.Millisecond)
		for partition := range w.partitions {
			key := fmt.Sprint(time.Now().UnixNano())
			w.must(w.producer.ProduceSync(w.t.Context(), &kgo.Record{Topic: w.source, Partition: partition, Key: []byte(key)}).FirstErr())
		}
		clear(retained)
		keys := map[string]bool{}
		for _, record := range w.Read(w.source) {
			if keys[string(record.Key)] {
				return fmt.Errorf("it has %s twice", record.Key)
			}
			keys[string(record.Key)], retained[string(record.Value)] = true, true
		}
		return nil
	})
	w.configureSource(map[string]string{"cleanup.policy": "delete", "segment.ms": "3600000"})
	w.markUnreadable(unread, func(m message) bool { return !retained[string(m.record.Value)] })
	w.firstSeekable = w.nextNumber()
	w.Pipeline.Start()
}

func (w *workloadRun) configureSource(settings map[string]string) {
	var changes []kadm.AlterConfig
	for name, value := range settings {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	testbed.Eventually(w.t, "the source's settings to change", func() error {
		responses, err := w.Admin.AlterTopicConfigs(w.t.Context(), changes, w.source)
		for _, response := range responses {
			err = errors.Join(err, response.Err)
		}
		return err
	})
	time.Sleep(time.Second) // Let every broker learn of the change.
}

func (w *workloadRun) addPartition(*rand.Rand) {
	defer w.writeAndCatchUp() // Other faults expect each partition in the offsets hash.
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	if w.partitions < maxPartitions {
		w.partitions++
		w.GrowTopic(w.source, int(w.partitions))
		w.renewProducer()
	}
}

func (w *workloadRun) renewProducer() {
	w.producer.Close()
	w.producer = w.newProducer()
}

// trim deletes unread records while the ingests are stopped, or while they can't reach Kafka.
func (w *workloadRun) trim(rng *rand.Rand) {
	partition, resume := w.anyPartition(rng), w.pauseLoad()
	ingests := w.Pipeline.Replicas(testbed.Ingest)
	restore := []func(){w.Pipeline.Start}
	if rng.IntN(2) == 0 {
		w.Stop(ingests...)
	} else {
		for _, link := range w.LinksOf(testbed.Ingest, "Kafka") {
			restore = append(restore, link.Cut())
		}
	}
	unread := w.write(20 * int(w.partitions))
	var earliest kadm.Offsets
	earliest.AddOffset(w.source, partition, w.committed(partition)+1+rng.Int64N(15), -1)
	testbed.Eventually(w.t, "the source to be trimmed", func() error {
		responses, err := w.Admin.DeleteRecords(w.t.Context(), earliest)
		return errors.Join(err, responses.Error())
	})
	w.markUnreadable(unread, func(m message) bool { return m.Partition == partition && m.Offset < earliest[w.source][partition].At })
	for _, undo := range restore {
		undo()
	}
	resume()
	seekCommand := w.expectHalt(partition, "OUT_OF_RANGE")
	w.expectOthersContinue(partition)
	w.runSuggested(seekCommand)
}

// recreate deletes the source and creates it again. It writes so many records that every
// stored offset is within the range of the new topic.
func (w *workloadRun) recreate(rng *rand.Rand) {
	resume := w.pauseLoad()
	longest := int64(0)
	for _, end := range w.EndOffsets(w.source) {
		longest = max(longest, end)
	}
	if rng.IntN(2) == 0 {
		w.Stop(w.Pipeline.Replicas(testbed.Ingest)...)
	}
	first := w.nextNumber()
	w.withHistory(func(h *history.History) {
		h.ForgetOffsets()
		for partition := range w.partitions {
			// The offsets hash still refers to the old topic.
			h.AllowRewind(partition, first, history.Indefinitely)
		}
	})
	_, err := w.Admin.DeleteTopic(w.t.Context(), w.source)
	w.must(err)
	testbed.Eventually(w.t, "the source to be created again", func() error {
		_, err := w.Admin.CreateTopic(w.t.Context(), w.partitions, -1, nil, w.source)
		return err
	})
	time.Sleep(time.Second) // Let every broker learn of the change.
	w.renewProducer()
	w.write(int(longest+10) * int(w.partitions))
	w.Pipeline.Start()
	resume()
	for partition := range w.partitions {
		w.runSuggested(w.expectHalt(partition, "TOPIC_RECREATED"))
		w.withHistory(func(h *history.History) { h.AllowRewind(partition, first, first) })
	}
}
