package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// produceAsOneBatch compresses the values together.
func produceAsOneBatch(t *testing.T, bed *testbed.Bed, topic string, codec kgo.CompressionCodec, values ...string) {
	t.Helper()
	client := bed.Client(kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec), kgo.MaxBufferedRecords(len(values)),
		kgo.ProducerBatchMaxBytes(1<<30-1<<20), kgo.BrokerMaxWriteBytes(1<<30))
	produced := kgo.AbortingFirstErrPromise(client)
	for _, value := range values {
		client.Produce(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}, produced.Promise())
	}
	must(t, client.Flush(t.Context()))
	must(t, produced.Err())
	client.Close()
}

func TestTooLargeRecordIsADeadLetterAndItsBatchIsDelivered(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	large := insert("t", `{"id":2,"note":"`+strings.Repeat("x", recordbatch.MaxRecordBytes)+`"}`)
	produceAsOneBatch(t, bed, source, kgo.ZstdCompression(), insert("t", `{"id":1}`), large, insert("t", `{"id":3}`))
	p := bed.Pipeline(`
sources: [{topic: "{bed}ODS", format: maxwell}]
routes: [{name: all, kafka: {topic: "{bed}DWD"}}]`)
	p.StartAsOne()
	p.WaitCaughtUp(source)

	sameValues(t, kafkaValues(bed, byTopic), map[string][]string{"DWD": {`{"id":1}`, `{"id":3}`}})
	if dead := letters(t, p); len(dead) != 1 || dead[0].Reason != "RECORD_TOO_LARGE" || !dead[0].Omitted || dead[0].Offset != 1 || dead[0].Source.Topic != source {
		t.Fatalf("got %.200v", dead)
	}
	for command, want := range map[string]string{
		"explain --at " + source + "/0/1": "larger than 64 MiB", "explain --at " + source + "/0/2": `{"id":3}`, "dead replay 0": "RECORD_TOO_LARGE",
	} {
		if got := p.Shunt(strings.Fields(command)...); !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("shunt %s lacks %q: %.500s%.500s", command, want, got.Stdout, got.Stderr)
		}
	}
}

func TestReplayRefusesIfItCannotReadALaterRecord(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	const file = `
sources: [{topic: "{bed}ODS", format: maxwell}]
routes: [{name: rows, tables: [t], redis: {key: "DIM:T:%s"}}]`
	p := bed.Pipeline(fmt.Sprintf(file, "{row.code}"))
	bed.ProduceValues(source, insert("t", `{"id":1}`))
	// The last pad lies beyond the limit, so a replay can't tell which key that record changes.
	const pads = 8
	pad := insert("other", `{"pad":"`+strings.Repeat("x", recordbatch.MaxWholeBytes/pads)+`"}`)
	produceAsOneBatch(t, bed, source, kgo.ZstdCompression(), append(slices.Repeat([]string{pad}, pads), insert("t", `{"id":1,"code":"1"}`))...)
	run := p.StartAsOne()
	p.WaitCaughtUp(source)
	p.Write(fmt.Sprintf(file, "{pk}"))
	run.WaitForLog("generation=2")
	shows(t, p.Shunt("dead", "replay", "--all"), 1, "beyond the first 256 MiB")
	awaitRows(t, bed, map[string]string{"DIM:T:1": `{"id":1,"code":"1"}`})
}

func TestBacklogOfRowsWithManyItemsIsDelivered(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 1)
	var rows []string
	for id := range 60 {
		rows = append(rows, insert("t", fmt.Sprintf(`{"id":%d,"pad":%q,"items":[%s0]}`, id, strings.Repeat("x", 2000), strings.Repeat("0,", 999))))
	}
	produceAsOneBatch(t, bed, source, kgo.ZstdCompression(), rows...)
	p := bed.Pipeline(`
sources: [{topic: "{bed}ODS", format: maxwell}]
routes: [{name: items, each: row.items, select: {all: row}, redis: {key: "{bed}K:{pk}:{item}"}}]`)
	p.StartAsOne()
	p.WaitCaughtUp(source)
	if keys, dead := bed.Redis.Keys(t.Context(), bed.Name+"K:*").Val(), letters(t, p); len(keys) != len(rows) || len(dead) > 0 {
		t.Errorf("%d keys for %d rows, and %d dead letters", len(keys), len(rows), len(dead))
	}
}
