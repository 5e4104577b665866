package router

import (
	"context"
	"fmt"
	"time"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// Explainer does what Router.Explain does, without a running router.
type Explainer struct {
	plan  *route.Plan
	state recalling
}

// NewExplainer compiles a pipeline's routes. The given sets stand in for those
// in Redis. What Redis cannot answer is assumed, and told to assume once.
func NewExplainer(cfg *config.Config, sets map[string][]string, assume func(assumption string, cause error)) (*Explainer, error) {
	plan, err := route.Compile(cfg)
	if err != nil {
		return nil, err
	}
	client, err := redisconn.Open(cfg)
	if err != nil {
		return nil, err
	}
	state := &rehearsal{redis: newRedisState(client, cfg), owners: map[string]string{}, sets: sets, assume: assume}
	return &Explainer{plan, recalling{rehearsal: state}}, nil
}

// Explain explains one record of a source topic.
func (e *Explainer) Explain(ctx context.Context, topic string, key, value []byte) (*routerv1.ExplainResponse, error) {
	e.state.age(time.Now())
	return e.plan.Explain(ctx, topic, key, value, &e.state)
}

// Close releases the connection to Redis.
func (e *Explainer) Close() error { return e.state.redis.client.Close() }

// recallTime is short because the input may be a pipe that stays open while someone changes a table set.
const recallTime = time.Second

// recalling is a rehearsal that doesn't ask Redis about the same table for each line of a file.
type recalling struct {
	*rehearsal
	since   time.Time
	members map[string][][]bool
	claims  map[string][]string
}

func (r *recalling) age(now time.Time) {
	if now.Sub(r.since) > recallTime {
		r.since, r.members, r.claims = now, map[string][][]bool{}, map[string][]string{}
	}
}

func (r *recalling) SetMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	return recall(r.members, queries, func() ([][]bool, error) { return r.rehearsal.SetMembers(ctx, queries) })
}

func (r *recalling) ClaimOwners(ctx context.Context, claims []route.OwnerClaim) ([]string, error) {
	owners, err := recall(r.claims, claims, func() ([]string, error) { return r.rehearsal.ClaimOwners(ctx, claims) })
	for i := range owners {
		owners[i] = r.owners[claims[i].Pattern] // A later line may have claimed keys that were free.
	}
	return owners, err
}

func recall[Answer any](answers map[string]Answer, question any, ask func() (Answer, error)) (_ Answer, err error) {
	key := fmt.Sprintf("%q", question)
	answer, known := answers[key]
	if !known {
		if answer, err = ask(); err == nil {
			answers[key] = answer
		}
	}
	return answer, err
}
