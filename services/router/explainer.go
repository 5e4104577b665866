package router

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/router/redisstate"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// Explainer does what the Explain RPC does, without a running router. It writes nothing to Redis.
type Explainer struct {
	plan  *route.Plan
	redis *redis.Client
	state *redisstate.CachedDryRun
	now   func() time.Time
}

// NewExplainer compiles a pipeline's routes. The given sets are used instead of
// the table sets of the same names in Redis. If onAssume is not nil, a failed read
// of Redis is replaced by an assumption, and onAssume is called once for each assumption.
func NewExplainer(cfg *config.Config, sets map[string][]string, onAssume func(assumption string, cause error)) (*Explainer, error) {
	plan, err := route.Compile(cfg)
	if err != nil {
		return nil, err
	}
	client, err := redisconn.Open(cfg)
	if err != nil {
		return nil, err
	}
	return &Explainer{plan: plan, redis: client, state: redisstate.NewCachedDryRun(client, cfg.Kafka.Group, sets, onAssume), now: time.Now}, nil
}

// Explain explains one record of a source topic.
func (e *Explainer) Explain(ctx context.Context, topic string, key, value []byte) (*routerv1.ExplainResponse, error) {
	e.state.ExpireCache(e.now())
	return e.plan.Explain(ctx, topic, key, value, e.state)
}

// Close releases the connection to Redis.
func (e *Explainer) Close() error { return e.redis.Close() }
