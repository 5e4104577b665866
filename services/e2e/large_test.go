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

// produceAsOneRecordBatch compresses the values together.
func produceAsOneRecordBatch(t *testing.T, env *testbed.Env, topic string, codec kgo.CompressionCodec, values ...string) {
	t.Helper()
	client := env.Client(kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec), kgo.MaxBufferedRecords(len(values)),
		kgo.ProducerBatchMaxBytes(1<<30-1<<20), kgo.BrokerMaxWriteBytes(1<<30))
	produced := kgo.AbortingFirstErrPromise(client)
	for _, value := range values {
		client.Produce(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}, produced.Promise())
	}
	must(t, client.Flush(t.Context()))
	must(t, produced.Err())
	client.Close()
}

func TestTooLargeRecordIsADeadLetterAndTheRestOfItsRecordBatchIsDelivered(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	large := insert("t", `{"id":2,"note":"`+strings.Repeat("x", recordbatch.MaxRecordBytes)+`"}`)
	produceAsOneRecordBatch(t, env, source, kgo.ZstdCompression(), insert("t", `{"id":1}`), large, insert("t", `{"id":3}`))
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: all, kafka: {topic: "{prefix}DWD"}}]`)
	p.StartInOneProcess()
	p.WaitCaughtUp(source)

	expectValues(t, kafkaValues(env, byTopic), map[string][]string{"DWD": {`{"id":1}`, `{"id":3}`}})
	if dead := deadLetters(t, p); len(dead) != 1 || dead[0].Reason != "RECORD_TOO_LARGE" || !dead[0].Omitted || dead[0].Offset != 1 || dead[0].Source.Topic != source {
		t.Fatalf("got %.200v", dead)
	}
	for command, want := range map[string]string{
		"explain --at " + source + "/0/1": "larger than 64 MiB", "explain --at " + source + "/0/2": `{"id":3}`, "dead replay 0": "RECORD_TOO_LARGE",
	} {
		if got := p.RunShunt(strings.Fields(command)...); !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("shunt %s lacks %q: %.500s%.500s", command, want, got.Stdout, got.Stderr)
		}
	}
}

func TestReplayRefusesIfItCannotReadALaterRecord(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	const file = `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: rows, tables: [t], redis: {key: "DIM:T:%s"}}]`
	p := env.Pipeline(fmt.Sprintf(file, "{row.code}"))
	env.ProduceValues(source, insert("t", `{"id":1}`))
	// The last padding record lies beyond recordbatch.MaxDecompressedBytes, so a replay can't tell
	// which key that record changes.
	const pads = 8
	pad := insert("other", `{"pad":"`+strings.Repeat("x", recordbatch.MaxDecompressedBytes/pads)+`"}`)
	produceAsOneRecordBatch(t, env, source, kgo.ZstdCompression(), append(slices.Repeat([]string{pad}, pads), insert("t", `{"id":1,"code":"1"}`))...)
	run := p.StartInOneProcess()
	p.WaitCaughtUp(source)
	p.Write(fmt.Sprintf(file, "{pk}"))
	run.WaitForLog("generation=2")
	expectOutput(t, p.RunShunt("dead", "replay", "--all"), 1, "beyond the first 256 MiB")
	awaitRows(t, env, map[string]string{"DIM:T:1": `{"id":1,"code":"1"}`})
}

func TestBacklogOfRowsWithManyItemsIsDelivered(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	var rows []string
	for id := range 60 {
		rows = append(rows, insert("t", fmt.Sprintf(`{"id":%d,"pad":%q,"items":[%s0]}`, id, strings.Repeat("x", 2000), strings.Repeat("0,", 999))))
	}
	produceAsOneRecordBatch(t, env, source, kgo.ZstdCompression(), rows...)
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: items, each: row.items, select: {all: row}, redis: {key: "{prefix}K:{pk}:{item}"}}]`)
	p.StartInOneProcess()
	p.WaitCaughtUp(source)
	if keys, dead := env.Redis.Keys(t.Context(), env.Name+"K:*").Val(), deadLetters(t, p); len(keys) != len(rows) || len(dead) > 0 {
		t.Errorf("%d keys for %d rows, and %d dead letters", len(keys), len(rows), len(dead))
	}
}
