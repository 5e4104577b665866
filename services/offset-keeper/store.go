package keeper

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/offset-keeper/positions"
)

const (
	// historyLength is roughly how many events each of a group's two history streams keeps.
	historyLength = 1000
	// requestIDTTLSeconds is how long the request id of a seek is remembered.
	requestIDTTLSeconds = 24 * 60 * 60
	// maxSwapAttempts limits the attempts of one update. An attempt fails only if one of its
	// partitions changed between the read and the swap.
	maxSwapAttempts = 10
)

//go:embed swap.lua
var swapSource string
var swapScript = redis.NewScript(swapSource)

// store keeps the states of partitions in Redis. Replicas can share the states safely, because each
// change is a compare-and-swap (swap.lua).
type store struct {
	cfg   *config.Config
	redis *redis.Client
	cache stateCache
}

// read returns the states of all stored partitions of the topics. One Redis transaction reads all
// the states, so they are from the same instant.
func (st *store) read(ctx context.Context, group string, topics []string) (map[mark.Partition]storedState, error) {
	tx := st.redis.TxPipeline()
	replies := map[string][2]*redis.MapStringStringCmd{}
	for _, topic := range topics {
		replies[topic] = [2]*redis.MapStringStringCmd{
			tx.HGetAll(ctx, rediskey.Positions(topic, group)), tx.HGetAll(ctx, rediskey.Offsets(st.cfg, topic, group)),
		}
	}
	if _, err := tx.Exec(ctx); err != nil {
		return nil, fmt.Errorf("reading offsets from Redis: %w", err)
	}
	states := map[mark.Partition]storedState{}
	for topic, reply := range replies {
		entries, hash := reply[0].Val(), reply[1].Val()
		fields := maps.Clone(hash)
		maps.Copy(fields, entries)
		for field := range fields {
			number, err := strconv.ParseUint(field, 10, 31)
			if err != nil || strconv.FormatUint(number, 10) != field {
				continue // The field is not a partition number.
			}
			p := mark.Partition{Topic: topic, Number: int32(number)}
			if states[p], err = decodeState(optionalField(entries, field), optionalField(hash, field)); err != nil {
				return nil, rpc.Errorf(codes.DataLoss, "UNKNOWN_FORMAT", "%s, field %s: %v", rediskey.Positions(topic, group), field, err)
			}
		}
	}
	return states, nil
}

func optionalField(fields map[string]string, name string) *string {
	if value, ok := fields[name]; ok {
		return &value
	}
	return nil
}

// updateRule returns the next state of the partition with index i in an updateRequest. It also
// returns the move to record in the history, or nil. One update may call the rule several times for
// a partition.
type updateRule func(i int, before storedState) (positions.State, *keeperv1.Move, error)

// updateRequest says which partitions of a group one call changes, and how the change is stored.
type updateRequest struct {
	group      string
	partitions []mark.Partition
	// requestID is optional. A later update with the same id is refused.
	requestID string
	// dryRun applies the rule and stores nothing.
	dryRun bool
	// tryCache makes the first attempt use the cached states instead of reading Redis.
	tryCache bool
}

// update applies a rule to all the partitions, or to none. It reads the states, applies the rule,
// and swaps in the results. It starts again if a state has changed meanwhile. It returns the states
// that Redis holds afterwards, and the moves that were made.
func (st *store) update(ctx context.Context, u updateRequest, apply updateRule) ([]storedState, []*keeperv1.Move, error) {
	if u.tryCache {
		// The cached states may be out of date, and a swap compares only the partitions that it
		// changes. So the cache is used only if every partition changes. An error or an unchanged
		// partition needs a read of Redis.
		before := st.cache.load(u)
		if after, moves, err := applyRule(u, before, apply); err == nil && allChanged(before, after) {
			if swapped, err := st.swap(ctx, u, before, after, moves); err != nil || swapped {
				return after, moves, err
			}
		}
	}
	topics := kafkaconn.Topics(u.partitions)
	for range maxSwapAttempts {
		states, err := st.read(ctx, u.group, topics)
		if err != nil {
			return nil, nil, err
		}
		before := make([]storedState, len(u.partitions))
		for i, p := range u.partitions {
			before[i] = states[p]
		}
		after, moves, err := applyRule(u, before, apply)
		if err != nil || u.dryRun {
			return before, nil, err
		}
		if swapped, err := st.swap(ctx, u, before, after, moves); err != nil || swapped {
			return after, moves, err
		}
	}
	return nil, nil, rpc.Errorf(codes.Aborted, "CONTENDED", "other calls keep changing these partitions; try again")
}

// applyRule returns the next state of each partition, and the moves for the history. It stores
// nothing.
func applyRule(u updateRequest, before []storedState, apply updateRule) (after []storedState, moves []*keeperv1.Move, err error) {
	for i, p := range u.partitions {
		state, move, err := apply(i, before[i])
		if err != nil {
			return nil, nil, ruleErrorStatus(p, err)
		}
		after = append(after, encodeState(state))
		if move != nil {
			move.Topic, move.Partition = p.Topic, p.Number
			moves = append(moves, move)
		}
	}
	return after, moves, nil
}

func allChanged(before, after []storedState) bool {
	return slices.EqualFunc(before, after, func(a, b storedState) bool { return a.swapValues() != b.swapValues() })
}

// The results of swap.lua. The script returns 0 if a partition has changed since it was read.
const swapDone, swapRepeated = 1, 2

// swap atomically replaces the states that differ between before and after, and adds the moves to
// the history. It returns false, and changes nothing, if one of those states in Redis is no longer
// as in before.
func (st *store) swap(ctx context.Context, u updateRequest, before, after []storedState, moves []*keeperv1.Move) (bool, error) {
	history, event := rediskey.Commits(u.group), []byte{}
	if slices.ContainsFunc(moves, func(m *keeperv1.Move) bool { return m.Kind != keeperv1.MoveKind_MOVE_KIND_COMMIT }) {
		history = rediskey.Events(u.group)
	}
	if len(moves) > 0 {
		event = encodeEvent(moves...)
	}
	idTTLSeconds := 0
	if u.requestID != "" {
		idTTLSeconds = requestIDTTLSeconds
	}
	keys := []string{rediskey.Groups, rediskey.Topics(u.group), history, rediskey.SeekRequestID(u.group, u.requestID)}
	args := []any{u.group, historyLength, mark.FormatVersion, event, idTTLSeconds}
	changed := false
	for i, p := range u.partitions {
		if old, next := before[i].swapValues(), after[i].swapValues(); old != next {
			keys = append(keys, rediskey.Positions(p.Topic, u.group), rediskey.Offsets(st.cfg, p.Topic, u.group))
			args = append(args, p.Topic, p.Number, old[0], old[1], *after[i].entryJSON, *after[i].HashValue)
			changed = true
		}
	}
	if !changed {
		return true, nil
	}
	reply, err := swapScript.Run(ctx, st.redis, keys, args...).Int()
	if err != nil {
		return false, fmt.Errorf("writing offsets to Redis: %w", err)
	}
	if reply == swapRepeated {
		return false, rpc.Errorf(codes.AlreadyExists, "REPEATED_REQUEST", "a seek with this request_id was made already")
	}
	if reply == swapDone {
		st.cache.store(u, after)
	}
	return reply == swapDone, nil
}
