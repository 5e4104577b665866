package keeper

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"hash/fnv"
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
	"github.com/shunt-cdc/shunt/services/offset-keeper/ledger"
)

const (
	historyLength  = 1000
	requestSeconds = 24 * 60 * 60
	// A swap fails only if another call changed the same partition meanwhile.
	maxSwaps = 10
)

//go:embed swap.lua
var swapSource string
var swapScript = redis.NewScript(swapSource)

// store keeps ledger states in Redis. Replicas share it safely: each change is a compare-and-swap.
type store struct {
	cfg    *config.Config
	redis  *redis.Client
	recent recent
}

// entry is the stored form of a ledger.State, but for the offsets hash.
type entry struct {
	Version int                    `json:"version"`
	Sinks   map[string]ledger.Sink `json:"sinks"`
	TopicID string                 `json:"topic_id,omitempty"`
	Written int64                  `json:"written"`
}

// stored is a partition's state together with the text that it was read from.
type stored struct {
	ledger.State
	entry *string
}

func decode(entryText, hash *string) (stored, error) {
	s := stored{State: ledger.State{Hash: hash}, entry: entryText}
	if entryText == nil {
		return s, nil
	}
	var e entry
	if err := json.Unmarshal([]byte(*entryText), &e); err != nil || e.Version != mark.FormatVersion || len(e.Sinks) == 0 {
		return s, mark.UnknownFormat("the entry")
	}
	s.Sinks, s.TopicID, s.Written = e.Sinks, e.TopicID, e.Written
	return s, nil
}

func encode(state ledger.State) stored {
	s := stored{State: state}
	if state.Sinks != nil {
		text, _ := json.Marshal(entry{mark.FormatVersion, state.Sinks, state.TopicID, state.Written}) // It has only numbers and strings.
		s.entry = new(string(text))
	}
	return s
}

// texts returns the entry and the hash's field as swap.lua compares them.
func (s stored) texts() [2]string {
	var texts [2]string
	for i, text := range []*string{s.entry, s.Hash} {
		if text != nil {
			texts[i] = "=" + *text
		}
	}
	return texts
}

func (s stored) etag() string {
	if s.entry == nil && s.Hash == nil {
		return ""
	}
	h := fnv.New64a()
	fmt.Fprintf(h, "%q", s.texts())
	return strconv.FormatUint(h.Sum64(), 36)
}

// read returns all that is stored for some topics, as of one instant.
func (st *store) read(ctx context.Context, group string, topics []string) (map[mark.Partition]stored, error) {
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
	states := map[mark.Partition]stored{}
	for topic, reply := range replies {
		entries, hash := reply[0].Val(), reply[1].Val()
		fields := maps.Clone(hash)
		maps.Copy(fields, entries)
		for field := range fields {
			number, err := strconv.ParseUint(field, 10, 31)
			if err != nil || strconv.FormatUint(number, 10) != field {
				continue // Not a partition.
			}
			p := mark.Partition{Topic: topic, Number: int32(number)}
			if states[p], err = decode(lookup(entries, field), lookup(hash, field)); err != nil {
				return nil, rpc.Errorf(codes.DataLoss, "UNKNOWN_FORMAT", "%s, field %s: %v", rediskey.Positions(topic, group), field, err)
			}
		}
	}
	return states, nil
}

func lookup(fields map[string]string, name string) *string {
	if value, ok := fields[name]; ok {
		return &value
	}
	return nil
}

// rule gives the next state of the i-th partition of an update, and what to put in the history, if anything.
type rule func(i int, before stored) (ledger.State, *keeperv1.Move, error)

// update is one call's change to some of a group's partitions.
type update struct {
	group      string
	partitions []mark.Partition
	// requestID, if set, is refused a second time.
	requestID string
	// dryRun applies the rule and stores nothing.
	dryRun bool
	// guess first tries the states that this keeper last stored.
	guess bool
}

// update applies a rule to partitions, to all or none. It returns their states as they now are, and the moves made.
func (st *store) update(ctx context.Context, u update, apply rule) ([]stored, []*keeperv1.Move, error) {
	if u.guess {
		// A swap checks only what it changes, so any other outcome needs the stored states.
		before := st.recent.get(u)
		if after, moves, err := decide(u, before, apply); err == nil && allChange(before, after) {
			if swapped, err := st.swap(ctx, u, before, after, moves); err != nil || swapped {
				return after, moves, err
			}
		}
	}
	topics := kafkaconn.Topics(u.partitions)
	for range maxSwaps {
		states, err := st.read(ctx, u.group, topics)
		if err != nil {
			return nil, nil, err
		}
		before := make([]stored, len(u.partitions))
		for i, p := range u.partitions {
			before[i] = states[p]
		}
		after, moves, err := decide(u, before, apply)
		if err != nil || u.dryRun {
			return before, nil, err
		}
		if swapped, err := st.swap(ctx, u, before, after, moves); err != nil || swapped {
			return after, moves, err
		}
	}
	return nil, nil, rpc.Errorf(codes.Aborted, "CONTENDED", "other calls keep changing these partitions; try again")
}

func decide(u update, before []stored, apply rule) (after []stored, moves []*keeperv1.Move, err error) {
	for i, p := range u.partitions {
		state, move, err := apply(i, before[i])
		if err != nil {
			return nil, nil, refusal(p, err)
		}
		after = append(after, encode(state))
		if move != nil {
			move.Topic, move.Partition = p.Topic, p.Number
			moves = append(moves, move)
		}
	}
	return after, moves, nil
}

func allChange(before, after []stored) bool {
	return slices.EqualFunc(before, after, func(a, b stored) bool { return a.texts() != b.texts() })
}

// The answers of swap.lua, besides 0 for a partition that has changed.
const swapDone, swapRepeated = 1, 2

func (st *store) swap(ctx context.Context, u update, before, after []stored, moves []*keeperv1.Move) (bool, error) {
	history, event := rediskey.Commits(u.group), []byte{}
	if slices.ContainsFunc(moves, func(m *keeperv1.Move) bool { return m.Kind != keeperv1.MoveKind_MOVE_KIND_COMMIT }) {
		history = rediskey.Events(u.group)
	}
	if len(moves) > 0 {
		event = encodeEvent(moves...)
	}
	remember := 0
	if u.requestID != "" {
		remember = requestSeconds
	}
	keys := []string{rediskey.Groups, rediskey.Topics(u.group), history, rediskey.SeekResult(u.group, u.requestID)}
	args := []any{u.group, historyLength, mark.FormatVersion, event, remember}
	changed := false
	for i, p := range u.partitions {
		if old, next := before[i].texts(), after[i].texts(); old != next {
			keys = append(keys, rediskey.Positions(p.Topic, u.group), rediskey.Offsets(st.cfg, p.Topic, u.group))
			args = append(args, p.Topic, p.Number, old[0], old[1], *after[i].entry, *after[i].Hash)
			changed = true
		}
	}
	if !changed {
		return true, nil
	}
	answer, err := swapScript.Run(ctx, st.redis, keys, args...).Int()
	if err != nil {
		return false, fmt.Errorf("writing offsets to Redis: %w", err)
	}
	if answer == swapRepeated {
		return false, rpc.Errorf(codes.AlreadyExists, "REPEATED_REQUEST", "a seek with this request_id was made already")
	}
	if answer == swapDone {
		st.recent.put(u, after)
	}
	return answer == swapDone, nil
}

// position returns where a sink would resume, or the lowest sink for a name that none has.
func (s stored) position(sink string) (offset int64, known bool) {
	if edit, valid := s.Offset(); valid && s.Edited() {
		return edit, true
	}
	for _, name := range []string{sink, ledger.AllSinks} {
		if own, found := s.Sinks[name]; found && sink != "" {
			return own.Offset, true
		}
	}
	return s.Written, s.Sinks != nil
}
