package e2e

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/cli/overview"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// keyedSource is a table whose changes are partitioned by primary key, as Maxwell's can be.
type keyedSource struct {
	env        *testbed.Env
	topic      string
	partitions int
	// at is the timestamp of the next changes. The zero value stands for the present.
	at      time.Time
	pending []*kgo.Record
	// rows is what Redis should end with.
	rows map[string]string
}

func newKeyedSource(env *testbed.Env, partitions int) *keyedSource {
	return &keyedSource{env: env, topic: env.CreateTopic("ODS", int32(partitions)), partitions: partitions, rows: map[string]string{}}
}

// change queues an update that sets the column v of row id to version. An empty version
// deletes the row. formerID is the row's id before the change.
func (s *keyedSource) change(formerID, id int, version string) {
	row, op, old := fmt.Sprintf(`{"id":%d,"v":%q}`, id, version), "update", `,"old":{"v":""}`
	delete(s.rows, fmt.Sprint("DIM:T:", formerID))
	if s.rows[fmt.Sprint("DIM:T:", id)] = row; version == "" {
		op, old = "delete", ""
		delete(s.rows, fmt.Sprint("DIM:T:", id))
	} else if formerID != id {
		old = fmt.Sprintf(`,"old":{"id":%d}`, formerID)
	}
	s.pending = append(s.pending, &kgo.Record{
		Topic: s.topic, Partition: int32(id % s.partitions), Timestamp: s.at,
		Value: fmt.Appendf(nil, `{"database":"shop","table":"t","type":%q,"ts":1767225600,"data":%s%s}`, op, row, old),
	})
}

// flush writes the pending changes, and lets more than a second pass.
func (s *keyedSource) flush() {
	s.env.Produce(s.pending...)
	if s.pending = nil; s.at.IsZero() {
		time.Sleep(1100 * time.Millisecond)
	} else {
		s.at = s.at.Add(2 * time.Second)
	}
}

const keyedRows = 1000

// growAndChange writes each row to one partition, and after the topic has grown, changes each row again.
func (s *keyedSource) growAndChange() {
	// Large records of another table make partition 0 the longest, so that a reader gets to its end last.
	for id := range keyedRows {
		s.change(id, id, "first")
		s.pending = append(s.pending, &kgo.Record{Topic: s.topic, Timestamp: s.at, Value: []byte(insert("other", fmt.Sprintf(`{"pad":"%x"}`, testbed.RandomBytes(id, 1500))))})
	}
	s.flush()
	s.env.GrowTopic(s.topic, 4)
	s.partitions = 4
	for id := range keyedRows {
		s.change(id, id, []string{"second", "second", ""}[id%3])
	}
	s.flush()
}

// moveKeys gives rows other primary keys, and then uses some of the former keys again.
func (s *keyedSource) moveKeys() {
	for id := range keyedRows {
		s.change(id, id, "first")
	}
	s.flush()
	for id := 0; id < keyedRows; id += 3 {
		s.change(id, keyedRows+1+id*7, "moved")
	}
	s.flush()
	for id := 0; id < keyedRows; id += 9 {
		s.change(id, id, "again")
	}
	s.flush()
}

const keyedPipeline = `
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: rows, tables: [t], redis: {key: "DIM:T:{pk}"}%s}]
`

func TestChangesInDifferentPartitionsEndInTheOrderOfTime(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		partitions int
		write      func(*keyedSource)
	}{"the topic grows": {1, (*keyedSource).growAndChange}, "primary keys change": {4, (*keyedSource).moveKeys}} {
		for _, replicas := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s, %d ingests", name, replicas), func(t *testing.T) {
				t.Parallel()
				env := testbed.New(t)
				source := newKeyedSource(env, c.partitions)
				p := env.ReplicatedPipeline(replicas, fmt.Sprintf(keyedPipeline, ""))
				c.write(source)
				check := func() {
					t.Helper()
					p.WaitCaughtUp(source.topic)
					awaitRows(t, env, source.rows)
				}
				p.Start()
				check()
				wipeRedis(t, env)
				check()
				expectOutput(t, p.RunShunt("offsets", "seek", "--to", "earliest", "--sinks", "redis", "--yes", "--wait"), 0, "100%")
				check()
			})
		}
	}
}

func TestStampsLeaveRedisOnceThePipelineHasCaughtUp(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := newKeyedSource(env, 4)
	source.at = time.Now().Add(-time.Hour)
	source.moveKeys()
	p := env.ReplicatedPipeline(2, fmt.Sprintf(keyedPipeline, ""))
	p.Start()
	p.WaitCaughtUp(source.topic)
	stamps := func() []string { return env.Redis.Keys(t.Context(), "shunt:stamps*").Val() }
	if !env.Redis.HExists(t.Context(), "shunt:order:redis:"+p.Name, "newest-0").Val() {
		t.Fatal("the backlog left no stamps")
	}
	testbed.Eventually(t, "the stamps to go", func() error {
		if left := stamps(); len(left) > 0 {
			return fmt.Errorf("%v are left", left)
		}
		return nil
	})
}

// documentsEndInTheOrderOfTime is a part of TestOpenSearch.
func documentsEndInTheOrderOfTime(t *testing.T, search *testbed.Search) {
	env := testbed.New(t)
	source := newKeyedSource(env, 1)
	source.at = time.Now().Add(-time.Hour)
	source.growAndChange()
	source.moveKeys()
	p := env.ReplicatedPipeline(2, fmt.Sprintf("opensearch: {url: %q}"+keyedPipeline, search.URL, `, opensearch: {index: "{prefix}t"}`))
	p.Start()
	p.WaitCaughtUp(source.topic)
	want := map[string]string{}
	for key, row := range source.rows {
		want[strings.Replace(key, "DIM:T:", env.Name+"t/", 1)] = row
	}
	if got := search.Documents(t, env.Name); !maps.Equal(got, want) {
		t.Errorf("the %d documents are not the %d that the table has", len(got), len(want))
	}
}

func TestARebuildDoesNotRestoreExpiredRows(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := newKeyedSource(env, 1)
	for id, ago := range []time.Duration{90 * time.Minute, 40 * time.Minute} {
		source.at = time.Now().Add(-ago)
		source.change(id, id, "v")
		source.flush()
	}
	p := env.Pipeline(strings.Replace(fmt.Sprintf(keyedPipeline, ""), `{pk}"`, `{pk}", ttl: 1h`, 1))
	p.StartInOneProcess()
	p.WaitCaughtUp(source.topic)
	wipeRedis(t, env)
	p.WaitCaughtUp(source.topic)
	if expired, left := env.Redis.Exists(t.Context(), "DIM:T:0").Val(), env.Redis.TTL(t.Context(), "DIM:T:1").Val(); expired > 0 || left <= 0 || left > 20*time.Minute {
		t.Errorf("%d expired rows are back, and the other has %s left", expired, left)
	}
}

// aDocumentKeepsItsLatestChangeThroughAWipe is a part of TestOpenSearch.
func aDocumentKeepsItsLatestChangeThroughAWipe(t *testing.T, search *testbed.Search) {
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 2)
	n := &numberedRun{t: t, env: env, source: source, Pipeline: env.Pipeline(searchPipeline(search, "maxwell", ""))}
	n.addRows(0, 1, time.Hour)
	run := n.StartInOneProcess()
	n.WaitCaughtUp(source)
	n.haltFirstPartition()
	version := func(partition int32, v string, ago time.Duration) *kgo.Record {
		return &kgo.Record{Topic: source, Partition: partition, Timestamp: time.Now().Add(-ago), Value: []byte(insert("t", `{"id":7,"v":"`+v+`"}`))}
	}
	env.Produce(version(0, "old", time.Minute), version(1, "new", 0))
	n.awaitStatus("the new version", func(s overview.Snapshot) bool {
		return len(s.Partitions) == 2 && s.Partitions[1].Offset != nil && *s.Partitions[1].Offset == 1
	})
	run.Stop()
	wipeRedis(t, env)
	run.Start()
	n.WaitCaughtUp(source)
	if got := search.Documents(t, env.Name)[env.Name+"t/7"]; !strings.Contains(got, "new") {
		t.Errorf("the document is %s", got)
	}
}

func (n *numberedRun) haltFirstPartition() {
	n.t.Helper()
	n.setHash("x")
	n.awaitStatus("the halt", func(s overview.Snapshot) bool { return len(s.Partitions) > 0 && s.Partitions[0].Halt != nil })
}

func TestPartitionsWaitForAHaltedPartitionAtMaxStamps(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 2)
	n := &numberedRun{t: t, env: env, source: source, Pipeline: env.Pipeline("redis: {max_stamps: 100}" + numberedPipeline)}
	n.addRows(0, 1, 0)
	run := n.StartInOneProcess()
	n.WaitCaughtUp(source)
	n.haltFirstPartition()
	n.addRows(1, 150, 0)
	run.WaitForLog("raise redis.max_stamps")
	// A fetch request that was already in flight still returns its records.
	testbed.Eventually(t, "the other partition to wait", func() error {
		n.addRows(1, 1, 0)
		if s := n.status(); s.LagRecords < 30 {
			return errors.New("it is read")
		}
		return nil
	})
	expectOutput(t, n.RunShunt("status"), 1, "wait for "+source+"/0")
	n.setHash(1)
	n.expectCounts(n.next, n.next)
}

func TestABacklogWithMoreKeysThanStampsEndsInOrder(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source := newKeyedSource(env, 1)
	source.at = time.Now().Add(-time.Hour)
	source.growAndChange()
	source.moveKeys()
	p := env.ReplicatedPipeline(2, "redis: {max_stamps: 10}"+fmt.Sprintf(keyedPipeline, ""))
	p.Start()
	p.WaitCaughtUp(source.topic)
	awaitRows(t, env, source.rows)
}
