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
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 2)
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: json}]
routes: [{name: r, first_seen: {key: "{row.k}", time: row.ts, zone: UTC}, kafka: {topic: "{prefix}DWD"}}]`)
	visit := func(partition int32, key int) *kgo.Record {
		return &kgo.Record{Topic: source, Partition: partition, Value: fmt.Appendf(nil, `{"k":%d,"in":%d,"ts":1772380800000}`, key, partition)}
	}
	// Each partition wins one key. The other partition sees that key later, and a rebuild could read that record first.
	winners := []*kgo.Record{visit(0, 0), visit(1, 1)}
	run := p.StartInOneProcess()
	env.Produce(winners...)
	p.WaitCaughtUp(source)
	run.Stop()
	wipeRedis(t, env)
	winners = append(winners, visit(0, 2))
	env.Produce(visit(0, 1), visit(1, 0), winners[2])
	run.Start()
	p.WaitCaughtUp(source)
	if got, want := sortedValues(env.Read(env.Name+"DWD")), sortedValues(winners); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestALookupWaitsUntilItsRowsAreRebuilt(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	users, visits := env.CreateTopic("USERS", 1), env.CreateTopic("VISITS", 1)
	writer := env.Pipeline(`
sources: [{topic: "{prefix}USERS", format: maxwell}]
routes: [{name: rows, redis: {key: "DIM:{TABLE}:{pk}"}}]`)
	reader := env.Pipeline(`
pipeline: "{prefix}reader"
sources: [{topic: "{prefix}VISITS", format: json}]
routes: [{name: r, lookup: {user: "DIM:USERS:{row.u}"}, select: {n: row.n, name: user.name}, kafka: {topic: "{prefix}DWD"}}]`)
	env.ProduceValues(users, insert("users", `{"id":1,"name":"old"}`), insert("users", `{"id":1,"name":"new"}`))
	writing := writer.StartInOneProcess()
	writer.WaitCaughtUp(users)
	reading := reader.StartInOneProcess()
	env.ProduceValues(visits, `{"n":1,"u":1}`)
	reader.WaitCaughtUp(visits)

	writing.Stop()
	wipeRedis(t, env)
	env.ProduceValues(visits, `{"n":2,"u":1}`)
	reading.WaitForLog("waits for group " + writer.Name)
	writing.Start()
	reader.WaitCaughtUp(visits)
	want := []string{`{"n":1,"name":"new"}`, `{"n":2,"name":"new"}`}
	if got := sortedValues(env.Read(env.Name + "DWD")); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	// If the writing pipeline is gone for good, the status names a command that ends the wait.
	writing.Stop()
	reading.Stop()
	wipeRedis(t, env)
	reading.Start()
	testbed.Eventually(t, "status to name the command", func() error {
		if shown := reader.RunShunt("status").Stdout; !strings.Contains(shown, "redis-cli HDEL shunt:writers:"+reader.Name+" "+writer.Name) {
			return fmt.Errorf("it shows %s", shown)
		}
		return nil
	})
	must(t, env.Redis.HDel(t.Context(), "shunt:writers:"+reader.Name, writer.Name).Err())
	env.ProduceValues(visits, `{"n":3,"u":1}`)
	reader.WaitCaughtUp(visits)
}

func TestPipelinesThatLookUpEachOthersRowsDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	pipelines := map[string]*testbed.Pipeline{}
	for own, other := range map[string]string{"A": "B", "B": "A"} {
		source := env.CreateTopic(own, 1)
		pipelines[source] = env.Pipeline(fmt.Sprintf(`
pipeline: "{prefix}%s"
sources: [{topic: %q, format: maxwell}]
routes: [{name: rows, lookup: {other: "DIM:%s:{pk}"}, add: {other: other}, redis: {key: "DIM:%s:{pk}"}}]`, strings.ToLower(own), source, other, own))
		env.ProduceValues(source, insert("t", `{"id":1}`))
		pipelines[source].StartInOneProcess()
	}
	testbed.Eventually(t, "both writers to be copied to Kafka", func() error {
		for _, p := range pipelines {
			if !env.Redis.HExists(t.Context(), "shunt:copied:"+p.Name, "shunt:writers:"+p.Name).Val() {
				return fmt.Errorf("%s has none", p.Name)
			}
		}
		return nil
	})
	wipeRedis(t, env)
	for source, p := range pipelines {
		env.ProduceValues(source, insert("t", `{"id":2}`))
		p.WaitCaughtUp(source)
	}
}

func TestARebuildFromAShortenedSourceIsReported(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	source, p := env.CreateTopic("ODS", 1), env.Pipeline(withDimension(""))
	env.ProduceValues(source, insert("t", `{"id":1}`), insert("t", `{"id":2}`))
	run := p.StartInOneProcess()
	p.WaitCaughtUp(source)
	_, err := env.Admin.DeleteRecords(t.Context(), kadm.Offsets{source: {0: {Topic: source, At: 1}}})
	must(t, err)
	wipeRedis(t, env)
	run.WaitForLog("the rebuild may lack rows")
}
