package redissink

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Connector is the sink.Connector for Redis.
type Connector struct{}

// Name implements sink.Connector.
func (Connector) Name() string { return mark.Redis }

// RequireSettings implements sink.Connector. Every pipeline has a Redis.
func (Connector) RequireSettings(*config.Config) error { return nil }

// Replaces implements sink.Connector.
func (Connector) Replaces(*flowv1.Destination) (namespace string, replaces bool) { return "", true }

// KeptColumns implements sink.Connector.
func (Connector) KeptColumns(d *flowv1.Destination) []string { return d.GetRedis().KeepColumns }

// SurvivesRedisLoss implements sink.Connector.
func (Connector) SurvivesRedisLoss() bool { return false }

// OutputFields implements sink.Connector.
func (Connector) OutputFields() []protoreflect.Name { return []protoreflect.Name{"ttl"} }

// FillOutput implements sink.Connector.
func (Connector) FillOutput(out *routerv1.Output, d *flowv1.Destination) {
	to := d.GetRedis()
	out.KeepColumns = to.KeepColumns
	if to.TtlMs > 0 && out.Value != nil {
		out.Ttl = durationpb.New(time.Duration(to.TtlMs) * time.Millisecond)
	}
}

// DestinationOf implements sink.Connector.
func (Connector) DestinationOf(out *routerv1.Output) (*flowv1.Destination, error) {
	switch {
	case out.GetKey() == "":
		return nil, errors.New("key is required")
	case out.Ttl != nil && (!out.Ttl.IsValid() || out.Ttl.AsDuration() < time.Millisecond):
		return nil, errors.New("ttl must be at least 1ms")
	}
	return &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{TtlMs: out.Ttl.AsDuration().Milliseconds()}}}, nil
}

// CheckDestination implements sink.Connector.
func (Connector) CheckDestination(d *flowv1.Destination) error {
	const maxMillis = math.MaxInt64 / int64(time.Millisecond)
	if ttl := d.GetRedis().TtlMs; ttl < 0 || ttl > maxMillis {
		return fmt.Errorf("ttl_ms must be 0 to %d", maxMillis)
	}
	return nil
}

// Connect implements sink.Connector. The rows go to the same Redis as the state.
func (Connector) Connect(cfg *config.Config, state *redis.Client) (sink.Client, error) {
	return &client{cfg, state}, nil
}

// client implements sink.Client. Its other methods are in stream.go and direct.go.
type client struct {
	cfg   *config.Config
	redis *redis.Client
}

// Ping implements sink.Client.
func (c *client) Ping(ctx context.Context) error { return c.redis.Ping(ctx).Err() }

// Close implements sink.Client. The caller of Connect owns the connection to Redis.
func (*client) Close() {}
