package router

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// redisState answers one batch's questions from Redis.
type redisState struct {
	client    *redis.Client
	ownersKey string
	// turn is closed when the stream's earlier batches have made their claims.
	turn <-chan struct{}

	// These are for first_seen.
	group     string
	holders   holders
	sightings relay
}

func newRedisState(client *redis.Client, cfg *config.Config) redisState {
	return redisState{client: client, ownersKey: route.OwnersKey(cfg), group: cfg.Kafka.Group}
}

// liveState returns the state for the pipeline's own records, which may claim keys.
func (s *server) liveState() redisState { return newRedisState(s.redis, s.cfg) }

func (r redisState) Members(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	kinds := make([]*redis.StatusCmd, len(queries))
	members := make([]*redis.BoolSliceCmd, len(queries))
	// In one transaction, or a wipe between two commands could pass for an empty set.
	_, err := r.client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		for i, q := range queries {
			tables := make([]any, len(q.Tables))
			for j := range q.Tables {
				tables[j] = &q.Tables[j]
			}
			kinds[i], members[i] = tx.Type(ctx, q.Set), tx.SMIsMember(ctx, q.Set, tables...)
		}
		return nil
	})
	answers := make([][]bool, len(queries))
	for i, q := range queries {
		if kind, err := kinds[i].Result(); err == nil && kind != "" && kind != "set" {
			return nil, notASet(q.Set, kind)
		}
		answers[i] = members[i].Val()
	}
	if err != nil {
		return nil, fmt.Errorf("reading the table sets from Redis: %w", err)
	}
	return answers, nil
}

// notASet is the error for a tables_from key of the given Redis type.
func notASet(key, kind string) error {
	if kind == "none" {
		return rpc.Errorf(codes.FailedPrecondition, "TABLE_SET_MISSING",
			"the table set %[1]s does not exist in Redis, and going on would drop its tables' rows; run: shunt tables add %[1]s TABLE...", route.ShellQuote(key))
	}
	return rpc.Errorf(codes.FailedPrecondition, "TABLE_SET_WRONG_TYPE", "the Redis key %s is a %s, and tables_from needs a set", route.ShellQuote(key), kind)
}

func (r redisState) Claim(ctx context.Context, claims []route.Claim) ([]string, error) {
	// Of two tables, the one that came first in the stream gets the keys.
	select {
	case <-r.turn:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return r.claimNow(ctx, claims)
}

func (r redisState) claimNow(ctx context.Context, claims []route.Claim) ([]string, error) {
	patterns := make([]string, len(claims))
	var reply *redis.SliceCmd
	_, err := r.client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		for i, c := range claims {
			if patterns[i] = c.Pattern; c.Claimant != "" {
				tx.HSetNX(ctx, r.ownersKey, c.Pattern, c.Claimant)
			}
		}
		reply = tx.HMGet(ctx, r.ownersKey, patterns...)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("claiming keys in the Redis hash %s: %w", r.ownersKey, err)
	}
	owners := make([]string, len(claims))
	for i, owner := range reply.Val() {
		owners[i], _ = owner.(string)
	}
	return owners, nil
}
