package e2e

import (
	"testing"

	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/testbed"
)

// BenchmarkKeeperCommit sets a commit beside the two round trips that it can't do without.
func BenchmarkKeeperCommit(b *testing.B) {
	bed := testbed.On(b, []string{testbed.FreeAddr(b)}, testbed.StartRedis(b).URL())
	service := bed.Pipeline("pipeline: alone").Service(testbed.Keeper)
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
	measure("redis", func() error { return bed.Redis.Ping(b.Context()).Err() })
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

func BenchmarkStatusOf1000Partitions(b *testing.B) {
	bed := testbed.New(b)
	source := bed.CreateTopic("ODS", 1000)
	p := bed.Pipeline(numberedPipeline)
	p.StartAsOne()
	bed.ProduceValues(source, insert("t", `{"id":1}`))
	p.WaitCaughtUp(source)
	for b.Loop() {
		if got := p.Shunt("status"); got.Code != 0 {
			b.Fatal(got)
		}
	}
}
