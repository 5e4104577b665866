package router

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/statecopy"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// redisState answers one batch's questions from Redis.
type redisState struct {
	client *redis.Client
	group  string
	// copier is nil for a state that must change nothing, and then takes Redis as it is.
	copier *statecopy.Copier
	// turn is closed when the stream's earlier batches have made their claims.
	turn <-chan struct{}

	// These are for first_seen.
	holders   holders
	sightings relay
}

func newRedisState(client *redis.Client, cfg *config.Config) redisState {
	return redisState{client: client, group: cfg.Kafka.Group}
}

// liveState returns the state for the pipeline's own records, which may claim keys.
func (s *server) liveState() redisState {
	state := newRedisState(s.redis, s.cfg)
	state.copier = s.copier
	return state
}

// copyScope is a statecopy.Scope.
func (s *server) copyScope() (keys []statecopy.Key, outputs []string) {
	plan := s.routes.plan()
	for _, set := range plan.Sets() {
		keys = append(keys, statecopy.Key{Name: set, Kind: statecopy.Set})
	}
	if plan.HasLookups() {
		keys = append(keys, statecopy.Key{Name: rediskey.Writers(s.cfg.Kafka.Group), Kind: statecopy.Hash})
	}
	return append(keys, statecopy.Key{Name: rediskey.Owners(s.cfg.Kafka.Group), Kind: statecopy.Hash}), plan.OutputTopics()
}

// SetMembers routes by no answer that differs from the copy in Kafka: Redis may have lost a part of a set.
func (r redisState) SetMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
	answers, err := r.readMembers(ctx, queries)
	if r.copier == nil || err == nil && agree(r.copier.Last(), queries, answers) {
		return answers, err
	}
	if _, err := r.copier.Sync(ctx); err != nil {
		return nil, err
	}
	return r.readMembers(ctx, queries)
}

func agree(copied statecopy.State, queries []route.SetQuery, answers [][]bool) bool {
	for i, q := range queries {
		for j, table := range q.Tables {
			if _, member := copied[q.Set][table]; member != answers[i][j] || len(copied[q.Set]) == 0 {
				return false
			}
		}
	}
	return true
}

func (r redisState) readMembers(ctx context.Context, queries []route.SetQuery) ([][]bool, error) {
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
