package e2e

import (
	"cmp"
	"fmt"
	"testing"

	"google.golang.org/grpc"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// BenchmarkStream times Send and Write, the streams that other services call, with one request in flight at a time.
func BenchmarkStream(b *testing.B) {
	testbed.NeedReal(b)
	env := testbed.Connect(b, testbed.StartKafka(b, testbed.KafkaOptions{Fast: true}).Brokers, testbed.StartRedis(b).URL())
	env.CreateTopic("ODS", 1)
	g := shop.New(shop.Options{RowBytes: 600})
	must(b, cmp.Or(env.Redis.SAdd(b.Context(), "FACT:TABLES", g.FactTables()).Err(), env.Redis.SAdd(b.Context(), "DIM:TABLES", g.DimensionTables()).Err()))
	p := env.Pipeline(shopPipeline)
	shunt := p.StartInOneProcess()
	defer shunt.Stop() // Shunt writes a CPU profile only at a clean exit.
	shunt.WaitForLog("stream open")
	router, publisher := routerv1.NewRouterClient(p.Service(testbed.Router).Dial()), publisherv1.NewPublisherClient(p.Service(testbed.Publisher).Dial())
	for _, n := range []int{1, 4000} {
		send, write := &routerv1.SendRequest{}, &publisherv1.WriteRequest{}
		for range n {
			m := g.Next()
			send.Records = append(send.Records, &routerv1.Record{Key: new(string(m.Key)), Value: string(m.Value)})
			out := &routerv1.Output{Sink: "kafka", Topic: env.Name + m.Table, Key: new(fmt.Sprint(m.Table, m.ID)), Value: new(string(m.Row))}
			if m.Dimension {
				out.Sink, out.Topic = "redis", ""
			}
			write.Writes = append(write.Writes, out)
		}
		b.Run(fmt.Sprint("Send/", n), func(b *testing.B) {
			stream, err := router.Send(b.Context())
			must(b, err)
			roundTrips(b, stream, send, n)
		})
		b.Run(fmt.Sprint("Write/", n), func(b *testing.B) {
			stream, err := publisher.Write(b.Context())
			must(b, err)
			roundTrips(b, stream, write, n)
		})
	}
}

func roundTrips[Request, Response any](b *testing.B, stream grpc.BidiStreamingClient[Request, Response], request *Request, entries int) {
	trip := func() {
		must(b, stream.Send(request))
		response, err := stream.Recv()
		must(b, err)
		if rejections := any(response).(interface{ GetRejections() []*routerv1.Rejection }).GetRejections(); len(rejections) > 0 {
			b.Fatal(rejections[0])
		}
	}
	for range 50 { // Create the topics and warm up the broker.
		trip()
	}
	for b.Loop() {
		trip()
	}
	b.ReportMetric(float64(b.N*entries)/b.Elapsed().Seconds(), "entries/s")
}
