package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/cli/lines"
	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func readLines(t *testing.T, path string) (all [][]byte) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	for line, err := range lines.Read(file) {
		must(t, err)
		all = append(all, line.Text)
	}
	if len(all) == 0 {
		t.Fatalf("%s is empty", path)
	}
	return all
}

func nullable(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func TestMaxwellCasesGiveTheirRowsOrDeadLetters(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: all, kafka: {topic: "{prefix}DWD", headers: {database: "{database}", table: "{table}", kind: "{op}"}}}]`)

	var records []*kgo.Record
	var wantRows, wantDead []string
	for _, line := range readLines(t, "../internal/format/testdata/maxwell.jsonl") {
		var c struct {
			Key, Value *string
			Expect     struct {
				Kind    string
				Changes []struct{ Database, Table, Op, Row string }
			}
		}
		must(t, json.Unmarshal(line, &c))
		record := &kgo.Record{Topic: source, Key: nullable(c.Key), Value: nullable(c.Value)}
		for _, change := range c.Expect.Changes {
			// Maxwell's own queue of bootstraps parses as a change, and routing leaves it out.
			if change.Database != "maxwell" {
				wantRows = append(wantRows, fmt.Sprintln(change.Database, change.Table, change.Op, change.Row))
			}
		}
		if c.Expect.Kind == "invalid" {
			wantDead = append(wantDead, fmt.Sprintf("INVALID_MESSAGE %d %s %s", len(records), record.Key, record.Value))
		}
		records = append(records, record)
	}
	env.Produce(records...)
	p.Start()
	p.WaitCaughtUp(source)

	var gotRows, gotDead []string
	for _, r := range env.Read(env.Name + "DWD") {
		gotRows = append(gotRows, fmt.Sprintln(testbed.Header(r, "database"), testbed.Header(r, "table"), testbed.Header(r, "kind"), string(r.Value)))
	}
	for _, l := range deadLetters(t, p) {
		gotDead = append(gotDead, fmt.Sprintf("%s %d %s %s", l.Reason, l.Offset, l.Key, l.Value))
	}
	if got, want := strings.Join(gotRows, ""), strings.Join(wantRows, ""); got != want {
		t.Errorf("got rows:\n%s\nwant:\n%s", got, want)
	}
	if !slices.Equal(gotDead, wantDead) {
		t.Errorf("got dead letters %q, want %q", gotDead, wantDead)
	}
}

func TestOtherProjectsSamplesComeOutByteForByte(t *testing.T) {
	t.Parallel()
	dir := os.Getenv("SHUNT_PUBLIC_SAMPLES")
	if dir == "" {
		t.Skip("SHUNT_PUBLIC_SAMPLES is not set")
	}
	files, _ := filepath.Glob(filepath.Join(dir, "maxwell", "*.txt"))
	if len(files) == 0 {
		t.Fatalf("%s has no maxwell/*.txt", dir)
	}
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: all, kafka: {topic: "{prefix}DWD_{TABLE}_{OP}"}}]`)
	want := map[string][]string{}
	for _, file := range files {
		for _, line := range readLines(t, file) {
			var m struct {
				Table, Type string
				Data        json.RawMessage
			}
			must(t, json.Unmarshal(line, &m))
			topic := strings.ToUpper("DWD_" + m.Table + "_" + m.Type[:1])
			want[topic] = append(want[topic], string(m.Data))
			env.ProduceValues(source, string(line))
		}
	}
	p.Start()
	p.WaitCaughtUp(source)
	expectValues(t, kafkaValues(env, byTopic), want)
}

func TestOldJobsHashDecidesWhereToStart(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 3)
	r.send(300)
	for partition, offset := range r.env.EndOffsets(r.source) {
		must(t, r.env.Redis.HSet(t.Context(), r.OffsetsKey(r.source), partition, offset).Err())
	}
	done := len(r.sent)
	// The old job's auto-commit runs ahead of what it has written.
	r.send(300)
	var ahead kadm.Offsets
	for partition, offset := range r.env.EndOffsets(r.source) {
		ahead.AddOffset(r.source, partition, offset, -1)
	}
	testbed.Eventually(t, "the group's offsets", func() error { return r.env.Admin.CommitAllOffsets(t.Context(), r.Name, ahead) })
	r.send(300)

	r.Start()
	r.WaitCaughtUp(r.source)
	r.verifyOutputs(r.sent[done:])

	// To switch back, the old job must find its hash as it would have left it.
	hash, err := r.env.Redis.HGetAll(t.Context(), r.OffsetsKey(r.source)).Result()
	must(t, err)
	if ends := r.env.EndOffsets(r.source); fmt.Sprint(hash) != fmt.Sprint(ends) {
		t.Errorf("the hash is %v, want %v", hash, ends)
	}
}

func TestTableAddedToItsSetMissesNoRow(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 2)
	must(t, r.env.Redis.SRem(t.Context(), "FACT:TABLES", "cart_info").Err())
	must(t, r.env.Redis.SRem(t.Context(), "DIM:TABLES", "sku_info").Err())
	r.Start()
	r.send(500)
	r.WaitCaughtUp(r.source)
	r.sent = slices.DeleteFunc(r.sent, func(m shop.Message) bool { return m.Table == "cart_info" || m.Table == "sku_info" })

	must(t, r.env.Redis.SAdd(t.Context(), "FACT:TABLES", "cart_info").Err())
	must(t, r.env.Redis.SAdd(t.Context(), "DIM:TABLES", "sku_info").Err())
	r.send(500)
	r.verify()
}

func TestNewPartitionsAreReadFromTheirBeginning(t *testing.T) {
	t.Parallel()
	r := newShopRun(t, 1)
	// This holds even with start: latest, which applies only to the partitions that exist at the first start.
	r.Write(strings.Replace(shopPipeline, "format: maxwell", "format: maxwell, start: latest", 1))
	r.send(100)
	r.Start()
	r.WaitCaughtUp(r.source)
	r.sent = nil

	r.env.GrowTopic(r.source, 3)
	r.send(300)
	r.verify()
}
