package router

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/router/route"
)

//go:embed seen.lua
var seenSource string

// holders writes and reads the places of records as first_seen stores them: a
// tag for the partition, and the offset. It never changes once made.
type holders struct {
	tags       map[mark.Partition]string
	partitions map[string]mark.Partition
}

const tagLength = 8

// tagOf goes by the topic's id too, as a recreated topic has the same offsets again.
func tagOf(p mark.Partition, topicID []byte) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%x", p, topicID))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:tagLength]
}

func newHolders(partitions []*flowv1.Partition) holders {
	h := holders{map[mark.Partition]string{}, map[string]mark.Partition{}}
	for _, named := range partitions {
		p := mark.PartitionOf(named)
		tag := tagOf(p, named.TopicId)
		h.tags[p], h.partitions[tag] = tag, p
		// Keys may have been claimed before an upgrade of the brokers gave the topic its id.
		h.partitions[tagOf(p, make([]byte, len(named.TopicId)))] = p
	}
	return h
}

func (h holders) place(holder string) route.RecordID {
	tag := holder[:min(len(holder), tagLength)]
	p, ours := h.partitions[tag]
	offset, err := strconv.ParseInt(holder[len(tag):], 10, 64)
	if !ours || err != nil {
		return route.OtherRecord
	}
	return route.RecordID{Source: p, Offset: offset}
}

// seenKeys names a route's clock and its list of days, and starts the name of each day's hash.
func (r redisState) seenKeys(routeName string) (clock, days, dayPrefix string) {
	return rediskey.FirstSeenClock(routeName, r.group), rediskey.FirstSeenDays(routeName, r.group), rediskey.FirstSeenDayPrefix(routeName, r.group)
}

func (r redisState) ClaimFirstSeen(ctx context.Context, days []*route.FirstSeenDay) error {
	// Of two records, the one that came first in the stream gets the key.
	select {
	case <-r.sightings.turn:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer r.sightings.pass()
	pipe := r.client.Pipeline()
	replies := make([]*redis.Cmd, len(days))
	for i, day := range days {
		clock, list, prefix := r.seenKeys(day.Route)
		args, err := r.seenArguments(day, prefix)
		if err != nil {
			return err
		}
		replies[i] = pipe.Eval(ctx, seenSource, []string{clock, list, prefix + day.Date}, args...)
	}
	_, _ = pipe.Exec(ctx) // Each reply has its own error.
	for i, day := range days {
		answers, err := replies[i].Slice()
		if day.Forgotten = errors.Is(err, redis.Nil); err != nil && !day.Forgotten {
			return fmt.Errorf("claiming the keys of first_seen in Redis: %w", err)
		}
		for j, answer := range answers {
			if holder, another := answer.(string); another {
				day.Claims[j].At = r.holders.place(holder)
			}
		}
	}
	return nil
}

func (r redisState) seenArguments(day *route.FirstSeenDay, prefix string) ([]any, error) {
	var packed []byte
	ends := make([]int, 0, 2*len(day.Claims))
	for _, s := range day.Claims {
		tag, opened := r.holders.tags[s.At.Source]
		if !opened {
			return nil, fmt.Errorf("a batch has records of %.300s, which the stream did not open", s.At.Source)
		}
		packed = append(packed, s.Key[:]...)
		ends = append(ends, len(packed))
		packed = strconv.AppendInt(append(packed, tag...), s.At.Offset, 10)
		ends = append(ends, len(packed))
	}
	args := append(make([]any, 0, 5+len(ends)), mark.FormatVersion, prefix, day.Date, day.End.UnixMilli(), day.Keep.Milliseconds())
	// go-redis takes a pointer to a string without the allocation that a string in an interface costs.
	all, parts, start := string(packed), make([]string, len(ends)), 0
	for i, end := range ends {
		parts[i], start = all[start:end], end
		args = append(args, &parts[i])
	}
	return args, nil
}

// peek is FirstSeen without claiming. place says where a holder lies, given the record that asks.
func (r redisState) peek(ctx context.Context, day *route.FirstSeenDay, place func(holder string, asker route.RecordID) route.RecordID) error {
	clock, list, prefix := r.seenKeys(day.Route)
	keys := make([]string, len(day.Claims))
	for i, s := range day.Claims {
		keys[i] = string(s.Key[:])
	}
	pipe := r.client.Pipeline()
	held, due, latest := pipe.HMGet(ctx, prefix+day.Date, keys...), pipe.ZMScore(ctx, list, day.Date), pipe.HMGet(ctx, clock, "forgotten")
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("reading the keys of first_seen from Redis: %w", err)
	}
	forgotten, _ := latest.Val()[0].(string)
	day.Forgotten = due.Val()[0] == 0 && day.Date <= forgotten
	for i, answer := range held.Val() {
		if holder, found := answer.(string); found {
			day.Claims[i].At = place(holder, day.Claims[i].At)
		}
	}
	return nil
}

func (r redisState) LookUpRows(ctx context.Context, keys []string) ([][]byte, error) {
	values, err := r.client.MGet(ctx, keys...).Result()
	if err != nil {
		return nil, fmt.Errorf("looking up rows in Redis: %w", err)
	}
	rows := make([][]byte, len(keys))
	for i, value := range values {
		if row, found := value.(string); found {
			rows[i] = []byte(row)
		}
	}
	return rows, nil
}

// relay orders one step of a stream's batches, which otherwise run side by side.
type relay struct {
	// turn is closed when the batch before has taken the step, or ended.
	turn <-chan struct{}
	// pass gives the next batch its turn. It may be called again.
	pass func()
}
