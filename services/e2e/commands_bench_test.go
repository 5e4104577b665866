package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// BenchmarkKeeperCommit compares a commit with the two round trips that every commit needs:
// one over gRPC and one to Redis.
func BenchmarkKeeperCommit(b *testing.B) {
	env := testbed.Connect(b, []string{testbed.FreeAddr(b)}, testbed.StartRedis(b).URL())
	service := env.Pipeline("pipeline: alone").Service(testbed.Keeper)
	service.Start()
	conn := service.Dial()
	keeper, position := keeperv1.NewOffsetKeeperClient(conn), &flowv1.Position{Timeline: 1}
	if _, err := keeper.Open(b.Context(), &keeperv1.OpenRequest{Partitions: []*keeperv1.OpenPartition{{Topic: "t"}}}); err != nil {
		b.Fatal(err)
	}
	measure := func(name string, call func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := call(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	measure("redis", func() error { return env.Redis.Ping(b.Context()).Err() })
	measure("grpc", func() error {
		_, err := healthv1.NewHealthClient(conn).Check(b.Context(), &healthv1.HealthCheckRequest{})
		return err
	})
	measure("commit", func() error {
		position.Offset++
		_, err := keeper.Commit(b.Context(), &keeperv1.CommitRequest{
			Partitions: []*flowv1.PartitionPositions{{Topic: "t", Sinks: map[string]*flowv1.Position{"default": position}}},
		})
		return err
	})
}

// BenchmarkCommand times whole commands, each a client of one or two RPCs, on a
// pipeline with n partitions, n tables, n dead letters and 20n records.
func BenchmarkCommand(b *testing.B) {
	for _, n := range []int{10, 1000} {
		env := testbed.New(b)
		source := env.CreateTopic("ODS", int32(n))
		p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: maxwell}]
routes: [{name: r, tables_from: TABLES, redis: {key: "DIM:{TABLE}:{pk}"}}]`)
		var records []*kgo.Record
		var lines []byte
		for i := range 20 * n {
			table, row := fmt.Sprint("t", i%n), fmt.Sprintf(`{"id":%d}`, i)
			if i < n {
				env.Redis.SAdd(b.Context(), "TABLES", table)
				row = `{"no":"key"}`
			}
			records = append(records, &kgo.Record{Topic: source, Partition: int32(i % n), Value: []byte(insert(table, row))})
			lines = append(append(lines, records[i].Value...), '\n')
		}
		input := filepath.Join(b.TempDir(), "input.jsonl")
		if err := os.WriteFile(input, lines, 0o600); err != nil {
			b.Fatal(err)
		}
		env.Produce(records...)
		shunt := p.StartInOneProcess()
		p.WaitCaughtUp(source)
		for _, command := range []string{
			"health", "status", "offsets show", "offsets history", "offsets export", "offsets seek --to -1h --dry-run", "tables list",
			"check --watch 1ms", "explain --at " + source + "/0/1", "explain --input " + input, "dead list --limit 0", "dead show 0", "dead replay --all",
		} {
			words := strings.Fields(command)
			b.Run(fmt.Sprint(strings.Join(words[:min(2, len(words))], "-"), "/", n), func(b *testing.B) {
				for b.Loop() {
					// Two commands exit with 1 as expected: check finds the running pipeline, and the replayed
					// letters fail again.
					if got := p.RunShunt(words...); got.Code != 0 && (got.Code != 1 || words[0] != "check" && command != "dead replay --all") {
						b.Fatal(got)
					}
				}
			})
		}
		shunt.Stop()
	}
}

// BenchmarkMaskedReplay replays letters that lack their records, because their route has a mask.
func BenchmarkMaskedReplay(b *testing.B) {
	for _, output := range []string{`kafka: {topic: "{prefix}OUT"}`, `redis: {key: "DIM:{pk}"}`} {
		for _, n := range []int{25_000, 100_000} {
			b.Run(fmt.Sprint(output[:5], "/", n), func(b *testing.B) {
				const pipeline = `{sources: [{topic: "{prefix}ODS", format: maxwell}], routes: [{name: r, mask: {%s: {keep_last: 2}}, %s}]}`
				env := testbed.New(b)
				source, messages := env.CreateTopic("ODS", 1), make([]string, n)
				for i := range messages {
					messages[i] = insert("t", fmt.Sprintf(`{"id":%d,"tel":"15555550100"}`, i))
				}
				env.ProduceValues(source, messages...)
				p := env.Pipeline(fmt.Sprintf(pipeline, "misspelt", output))
				shunt := p.StartInOneProcess()
				p.WaitCaughtUp(source)
				shunt.Stop()
				p.Write(fmt.Sprintf(pipeline, "tel", output))
				shunt.Start()
				defer shunt.Stop()
				shunt.WaitForLog("stream open")
				start := time.Now()
				if got := p.RunShunt("dead", "replay", "--all"); got.Code != 0 {
					b.Fatal(got.Stderr)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(time.Since(start).Seconds(), "s")
			})
		}
	}
}
