package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestFirstSeenKeepsItsWinnersAcrossPartitionsAfterAWipe(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source := bed.CreateTopic("ODS", 2)
	p := bed.Pipeline(`
sources: [{topic: "{bed}ODS", format: json}]
routes: [{name: r, first_seen: {key: "{row.k}", time: row.ts, zone: UTC}, kafka: {topic: "{bed}DWD"}}]`)
	visit := func(partition int32, key int) *kgo.Record {
		return &kgo.Record{Topic: source, Partition: partition, Value: fmt.Appendf(nil, `{"k":%d,"in":%d,"ts":1772380800000}`, key, partition)}
	}
	// Each partition wins one key. The other partition sees that key later, and a rebuild could read that record first.
	winners := []*kgo.Record{visit(0, 0), visit(1, 1)}
	run := p.StartAsOne()
	bed.Produce(winners...)
	p.WaitCaughtUp(source)
	run.Stop()
	wipe(t, bed)
	winners = append(winners, visit(0, 2))
	bed.Produce(visit(0, 1), visit(1, 0), winners[2])
	run.Start()
	p.WaitCaughtUp(source)
	if got, want := sortedValues(bed.Read(bed.Name+"DWD")), sortedValues(winners); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALookupWaitsUntilItsRowsAreRebuilt(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	users, visits := bed.CreateTopic("USERS", 1), bed.CreateTopic("VISITS", 1)
	writer := bed.Pipeline(`
sources: [{topic: "{bed}USERS", format: maxwell}]
routes: [{name: rows, redis: {key: "DIM:{TABLE}:{pk}"}}]`)
	reader := bed.Pipeline(`
pipeline: "{bed}reader"
sources: [{topic: "{bed}VISITS", format: json}]
routes: [{name: r, lookup: {user: "DIM:USERS:{row.u}"}, select: {n: row.n, name: user.name}, kafka: {topic: "{bed}DWD"}}]`)
	bed.ProduceValues(users, insert("users", `{"id":1,"name":"old"}`), insert("users", `{"id":1,"name":"new"}`))
	writing := writer.StartAsOne()
	writer.WaitCaughtUp(users)
	reading := reader.StartAsOne()
	bed.ProduceValues(visits, `{"n":1,"u":1}`)
	reader.WaitCaughtUp(visits)

	writing.Stop()
	wipe(t, bed)
	bed.ProduceValues(visits, `{"n":2,"u":1}`)
	reading.WaitForLog("waits for group " + writer.Name)
	writing.Start()
	reader.WaitCaughtUp(visits)
	want := []string{`{"n":1,"name":"new"}`, `{"n":2,"name":"new"}`}
	if got := sortedValues(bed.Read(bed.Name + "DWD")); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	// The way out that the message names, for a writer that is gone.
	writing.Stop()
	reading.Stop()
	wipe(t, bed)
	reading.Start()
	testbed.Eventually(t, "status to name the command", func() error {
		if shown := reader.Shunt("status").Stdout; !strings.Contains(shown, "redis-cli HDEL shunt:writers:"+reader.Name+" "+writer.Name) {
			return fmt.Errorf("it shows %s", shown)
		}
		return nil
	})
	must(t, bed.Redis.HDel(t.Context(), "shunt:writers:"+reader.Name, writer.Name).Err())
	bed.ProduceValues(visits, `{"n":3,"u":1}`)
	reader.WaitCaughtUp(visits)
}

func TestPipelinesThatLookUpEachOthersRowsDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	pipelines := map[string]*testbed.Pipeline{}
	for own, other := range map[string]string{"A": "B", "B": "A"} {
		source := bed.CreateTopic(own, 1)
		pipelines[source] = bed.Pipeline(fmt.Sprintf(`
pipeline: "{bed}%s"
sources: [{topic: %q, format: maxwell}]
routes: [{name: rows, lookup: {other: "DIM:%s:{pk}"}, add: {other: other}, redis: {key: "DIM:%s:{pk}"}}]`, strings.ToLower(own), source, other, own))
		bed.ProduceValues(source, insert("t", `{"id":1}`))
		pipelines[source].StartAsOne()
	}
	testbed.Eventually(t, "both writers to be copied to Kafka", func() error {
		for _, p := range pipelines {
			if !bed.Redis.HExists(t.Context(), "shunt:copied:"+p.Name, "shunt:writers:"+p.Name).Val() {
				return fmt.Errorf("%s has none", p.Name)
			}
		}
		return nil
	})
	wipe(t, bed)
	for source, p := range pipelines {
		bed.ProduceValues(source, insert("t", `{"id":2}`))
		p.WaitCaughtUp(source)
	}
}

func TestARebuildFromAShortenedSourceIsReported(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	source, p := bed.CreateTopic("ODS", 1), bed.Pipeline(withDimension(""))
	bed.ProduceValues(source, insert("t", `{"id":1}`), insert("t", `{"id":2}`))
	run := p.StartAsOne()
	p.WaitCaughtUp(source)
	_, err := bed.Admin.DeleteRecords(t.Context(), kadm.Offsets{source: {0: {Topic: source, At: 1}}})
	must(t, err)
	wipe(t, bed)
	run.WaitForLog("the rebuild may lack rows")
}
