package chaos_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/e2e/chaos"
	"github.com/shunt-cdc/shunt/services/e2e/chaos/history"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func (w *workloadRun) offsetFaults() []chaos.Fault {
	command := func(sinks ...string) func(int32, int64) {
		return func(partition int32, offset int64) {
			w.runSuggested(fmt.Sprintf("shunt offsets seek --topic %s --partition %d --to %d %s", w.source, partition, offset, strings.Join(sinks, " ")))
		}
	}
	return []chaos.Fault{
		{Name: "seek back", Inject: w.seekFault(true, true, command())},
		{Name: "seek Redis back", Inject: w.seekFault(false, true, command("--sinks", "redis"))},
		{Name: "seek Kafka back", Inject: w.seekFault(true, false, command("--sinks", "kafka"))},
		{Name: "offsets hash set back with HSET", Inject: w.seekFault(true, true, func(partition int32, offset int64) { w.setHash(partition, offset) })},
		{Name: "offsets hash spoilt with HSET", Inject: w.corruptHash},
		{Name: "switch to the old job and back", Inject: w.switchToOldJob},
	}
}

// runSuggested runs a command line in the form that a halt suggests, such as "shunt offsets seek ...".
func (w *workloadRun) runSuggested(command string) {
	w.t.Helper()
	w.runShunt(append(strings.Fields(command)[1:], "--yes")...)
}

func (w *workloadRun) runShunt(args ...string) {
	w.t.Helper()
	w.Logf("shunt %s", args)
	if result := w.Pipeline.RunShunt(args...); result.Code != 0 {
		w.t.Fatalf("shunt %s: %s", args, result.Stderr)
	}
}

func (w *workloadRun) setHash(partition int32, value any) {
	w.Logf("HSET %d %v", partition, value)
	w.must(w.Redis.HSet(w.t.Context(), w.Pipeline.OffsetsKey(w.source), partition, value).Err())
}

func (w *workloadRun) anyPartition(rng *rand.Rand) int32 { return rng.Int32N(w.partitions) }

// seekFault returns a fault that moves one partition back under load, by calling move. kafka and redis
// say which sinks are moved. Only those sinks may repeat changes, and only from the seek's target on.
func (w *workloadRun) seekFault(kafka, redis bool, move func(partition int32, offset int64)) func(*rand.Rand) {
	return func(rng *rand.Rand) {
		partition, crash := w.anyPartition(rng), rng.IntN(2) == 0
		time.Sleep(time.Second) // Let the load write some changes that the seek can go back to.
		w.writeAndCatchUp()
		committed := w.committed(partition)
		var to, last *history.Change
		w.withHistory(func(h *history.History) {
			below, _ := h.SplitAt(partition, committed)
			for below[0].N < w.firstSeekable {
				below = below[1:]
			}
			to, last = below[max(0, len(below)-1-rng.IntN(200))], below[len(below)-1]
			if redis {
				h.AllowRewind(partition, to.N, history.Indefinitely)
			}
		})
		move(partition, to.Offset)
		if crash {
			chaos.SleepUpTo(rng, time.Second)
			w.Kill(rng, chaos.Pick(rng, w.Pipeline.Processes()...))
		}
		// The offsets hash can rise only on the new timeline, so the seek has taken effect when catchUp returns.
		w.catchUp()
		w.withHistory(func(h *history.History) {
			w.firstSeekable = h.Next()
			if redis {
				h.AllowRewind(partition, to.N, h.Next())
			}
			if kafka {
				h.RecordSeek(partition, history.Seek{To: to.N, Earliest: last.N + 1, Latest: h.Next()})
			}
		})
	}
}

// expectHalt expects a partition to halt for a reason, and returns the seek command that the halt suggests.
func (w *workloadRun) expectHalt(partition int32, reason string) (seekCommand string) {
	w.t.Helper()
	err := waitUntil(func() error {
		for _, ingest := range w.Pipeline.Replicas(testbed.Ingest) {
			for _, p := range w.Status(ingest).Partitions {
				if seekCommand = p.Halt.GetMend(); p.Partition == partition && p.Halt.GetReason() == reason && strings.HasPrefix(seekCommand, "shunt offsets seek") {
					return nil
				}
			}
		}
		return fmt.Errorf("partition %d did not halt with %s and name a seek", partition, reason)
	})
	w.expect(history.NoSilentSkip, err)
	w.must(err)
	return seekCommand
}

// expectOthersContinue expects the halted partition to keep its offset, and all other
// partitions to deliver new changes.
func (w *workloadRun) expectOthersContinue(halted int32) {
	read := func() map[string]string { return w.Redis.HGetAll(w.t.Context(), w.Pipeline.OffsetsKey(w.source)).Val() }
	before, ends := read(), w.EndOffsets(w.source)
	w.expect(history.NoSilentSkip, waitUntil(func() error {
		for partition, end := range ends {
			if partition != halted && w.committed(partition) <= end {
				return fmt.Errorf("partition %d stopped along with %d", partition, halted)
			}
		}
		if field := fmt.Sprint(halted); read()[field] != before[field] {
			return fmt.Errorf("halted partition %d moved from %s", halted, before[field])
		}
		return nil
	}))
}

// corruptHash writes an invalid offset to the offsets hash, expects the partition to halt,
// and fixes the halt with a seek.
func (w *workloadRun) corruptHash(rng *rand.Rand) {
	partition := w.anyPartition(rng)
	resume := w.pauseLoad()
	offset := w.committed(partition)
	w.setHash(partition, chaos.Pick(rng, "-1", "12x", ""))
	seekCommand := w.expectHalt(partition, "BAD_OFFSET")
	resume()
	w.expectOthersContinue(partition)
	w.runSuggested(strings.Replace(seekCommand, "OFFSET", fmt.Sprint(offset), 1))
}

// switchToOldJob stops Shunt under load, acts for a while as the Spark job that Shunt replaces, and
// starts Shunt again. That job starts reading at the offsets hash, writes with no transaction and no
// mark, and drops bad records. It then sets the hash, and commits an offset of its own to the group.
func (w *workloadRun) switchToOldJob(*rand.Rand) {
	w.writeAndCatchUp()
	w.AwaitBalance()
	w.Stop(w.Pipeline.Processes()...)
	time.Sleep(500 * time.Millisecond)
	ctx, facts := w.t.Context(), w.Client()
	defer facts.Close()
	var auto kadm.Offsets
	for partition := range w.partitions {
		var batch []*history.Change
		offset := w.committed(partition)
		w.withHistory(func(h *history.History) { _, batch = h.SplitAt(partition, offset) })
		var records []*kgo.Record
		rows := w.Redis.Pipeline()
		for _, c := range batch {
			switch offset = c.Offset + 1; c.Kind {
			case history.Fact:
				records = append(records, &kgo.Record{Topic: w.facts, Key: []byte(c.Key), Value: []byte(c.Row)})
			case history.Dimension:
				rows.Set(ctx, c.Key, c.Row, 0)
			case history.Deletion:
				rows.Del(ctx, c.Key)
			case history.Bad:
				w.withHistory(func(*history.History) { c.Unreadable, c.SkippedByOtherJob = true, true })
			}
		}
		_, err := rows.Exec(ctx)
		w.must(errors.Join(err, facts.ProduceSync(ctx, records...).FirstErr()))
		w.setHash(partition, offset)
		auto.AddOffset(w.source, partition, offset+5, -1) // Auto-commit runs ahead of what is written.
	}
	testbed.Eventually(w.t, "the old job to commit", func() error {
		responses, err := w.Admin.CommitOffsets(ctx, w.Pipeline.Name, auto)
		return errors.Join(err, responses.Error())
	})
	w.firstSeekable = w.nextNumber()
	w.Pipeline.Start()
	w.writeAndCatchUp()
}
