// Package publisher is the publisher service, which writes batches to the sinks.
//
// A pipeline's stream (Publish) goes through these files in order:
//
//   - handshake.go fences earlier streams, sends the sinks' marks, and learns where each sink starts.
//   - stream.go receives the batches.
//   - stores.go writes each batch to the stores, such as Redis.
//   - commit.go writes the batch to Kafka, commits, and acks.
//
// Writes that come outside a stream (Write and Deliver) go through direct.go, and the replay of dead letters through replay.go.
// The code that talks to each sink is under services/sinks. The publisher keeps no state between streams, so a stream may go to any replica.
package publisher

import (
	"context"
	"log/slog"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/metrics"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

type service struct {
	publisherv1.UnimplementedPublisherServer
	cfg *config.Config
	log *slog.Logger
	// kafka is for requests about topics and transactions. Each stream has a producer of its own.
	kafka *kgo.Client
	redis *redis.Client
	// stores has a client for each store that the pipeline file configures, in the order of sinks.Stores.
	stores []sink.Client
	// unconfigured has, by name, the error for a write to each of the other stores.
	unconfigured map[string]error
	// draining is closed at shutdown.
	draining     <-chan struct{}
	streamErrors logs.RepeatedError
	meters       *meters
}

// Run serves until ctx ends, and then lets open streams finish.
func Run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	tasks, ctx := errgroup.WithContext(ctx)
	s := &service{cfg: cfg, log: log, unconfigured: map[string]error{}, draining: ctx.Done(), meters: newMeters()}
	var err error
	if s.redis, err = redisconn.Open(cfg); err != nil {
		return err
	}
	defer s.redis.Close()
	if s.kafka, err = kafkaconn.Open(cfg); err != nil {
		return err
	}
	defer s.kafka.Close()
	for _, store := range sinks.Stores {
		if err := store.RequireSettings(cfg); err != nil {
			s.unconfigured[store.Name()] = err
			continue
		}
		client, err := store.Connect(cfg, s.redis)
		if err != nil {
			return err
		}
		defer client.Close()
		s.stores = append(s.stores, client)
	}

	tasks.Go(func() error { return metrics.Serve(ctx, cfg, config.Publisher, log, s.meters.collectors()...) })
	tasks.Go(func() error { return redisconn.WaitUntilReady(ctx, s.redis, redisconn.HasTTLRoutes(cfg), log) })
	tasks.Go(func() error {
		return rpc.Serve(ctx, cfg, config.Publisher, log, func(server grpc.ServiceRegistrar) {
			publisherv1.RegisterPublisherServer(server, s)
		})
	})
	return tasks.Wait()
}

// Publish serves one pipeline stream.
func (s *service) Publish(peer publisherv1.Publisher_PublishServer) error {
	s.meters.streams.Inc()
	defer s.meters.streams.Dec()
	err := (&stream{service: s, peer: peer}).run(peer.Context())
	if err != nil && peer.Context().Err() == nil {
		s.meters.failures.Inc()
		s.streamErrors.Warn(s.log, "stream failed", err)
	}
	return rpc.Status(err)
}

// requireConfigured fails if a destination belongs to a store that the pipeline file does not configure.
func (s *service) requireConfigured(destinations ...*flowv1.Destination) error {
	for _, d := range destinations {
		if d.GetKafka() != nil {
			continue // Most destinations are topics, and this test is faster than SinkOf.
		}
		if err := s.unconfigured[mark.SinkOf(d)]; err != nil {
			return err
		}
	}
	return nil
}
