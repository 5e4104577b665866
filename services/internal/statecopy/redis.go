package statecopy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// storedBase is the JSON form of a mergeBase. The hash rediskey.Copied has one such field for each
// copied key.
type storedBase struct {
	Version int `json:"v"`
	mergeBase
}

// snapshot is what one read found in Redis.
type snapshot struct {
	// keys and outputs are the result of the Scope at the time of the read.
	keys    []Key
	outputs []string

	// id is the deployment's id, or empty if Redis has none.
	id       string
	contents State
	bases    map[string]mergeBase
}

// readSnapshot takes a snapshot of Redis, and reads the topic to its end. The next Sync handles any
// edit that comes after the snapshot.
func (c *Copier) readSnapshot(ctx context.Context, tx *redis.Tx) (*snapshot, error) {
	s, bookkeeping := &snapshot{bases: map[string]mergeBase{}}, []Key{{rediskey.Deployment(c.cfg.Kafka.Group), String}, {rediskey.Copied(c.cfg.Kafka.Group), Hash}}
	s.keys, s.outputs = c.scope()
	var err error
	if s.contents, err = readKeys(ctx, tx, slices.Concat(bookkeeping, s.keys)); err != nil {
		return nil, err
	}
	if err := c.topic.catchUp(ctx); err != nil {
		return nil, err
	}
	// The id and the bases are read a second time. If a wipe or another replica's Sync has changed
	// them meanwhile, the keys, their bases and the topic are not consistent with each other.
	again, err := readKeys(ctx, tx, bookkeeping)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(bookkeeping, func(key Key) bool { return !maps.Equal(again[key.Name], s.contents[key.Name]) }) {
		return nil, errRetry
	}
	s.id = s.contents[rediskey.Deployment(c.cfg.Kafka.Group)][""]
	for name, text := range s.contents[rediskey.Copied(c.cfg.Kafka.Group)] {
		var b storedBase
		if json.Unmarshal([]byte(text), &b) != nil || b.Version != mark.FormatVersion {
			return nil, mark.UnknownFormat(fmt.Sprintf("field %s of %s", name, rediskey.Copied(c.cfg.Kafka.Group)))
		}
		s.bases[name] = b.mergeBase
	}
	return s, nil
}

// readKeys returns the contents of the keys. A key of the wrong Redis type counts as missing.
func readKeys(ctx context.Context, client redis.Cmdable, keys []Key) (State, error) {
	pipe := client.Pipeline()
	for _, key := range keys {
		switch key.Kind {
		case String:
			pipe.Get(ctx, key.Name)
		case Hash:
			pipe.HGetAll(ctx, key.Name)
		case Set:
			pipe.SMembers(ctx, key.Name)
		}
	}
	replies, err := pipe.Exec(ctx)
	if !isReadFailure(err) {
		err = nil
	}
	state := State{}
	for i, reply := range replies {
		if isReadFailure(reply.Err()) {
			err = cmp.Or(err, reply.Err())
		}
		state[keys[i].Name] = contentOf(reply)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the pipeline's state from Redis: %w", err)
	}
	return state, nil
}

// isReadFailure says whether err is an error other than a missing key or a key of the wrong type.
func isReadFailure(err error) bool {
	return err != nil && !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "WRONGTYPE")
}

func contentOf(reply redis.Cmder) Content {
	content := Content{}
	switch r := reply.(type) {
	case *redis.StringCmd:
		if r.Err() == nil {
			content[""] = r.Val()
		}
	case *redis.MapStringStringCmd:
		maps.Copy(content, r.Val())
	case *redis.StringSliceCmd:
		for _, member := range r.Val() {
			content[member] = ""
		}
	}
	// Invalid UTF-8 is left out. JSON cannot hold it, and no table has such a name.
	maps.DeleteFunc(content, func(member, value string) bool { return !utf8.ValidString(member) || !utf8.ValidString(value) })
	return content
}

// writeRedis stores the deployment's id, restores keys and replaces their bases, in one
// transaction. The transaction fails if another replica has changed the id or a base since the
// snapshot.
func (c *Copier) writeRedis(ctx context.Context, tx *redis.Tx, s *snapshot, id string, plans map[Key]mergePlan) error {
	pipe := tx.TxPipeline()
	if s.id != id {
		pipe.Set(ctx, rediskey.Deployment(c.cfg.Kafka.Group), id, 0)
	}
	for key, p := range plans {
		for _, restored := range p.toRedis {
			queueChange(ctx, pipe, key.Kind, restored)
		}
		if p.rebase {
			text, _ := json.Marshal(storedBase{mark.FormatVersion, mergeBase{p.content, c.topic.next}}) // Numbers and strings always encode.
			pipe.HSet(ctx, rediskey.Copied(c.cfg.Kafka.Group), key.Name, text)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("writing the pipeline's state to Redis: %w", err)
	}
	return nil
}

func queueChange(ctx context.Context, pipe redis.Pipeliner, kind Kind, c change) {
	switch removes := c.Value == nil; {
	case kind == String && removes:
		pipe.Del(ctx, c.Key)
	case kind == String:
		pipe.Set(ctx, c.Key, *c.Value, 0)
	case kind == Hash && removes:
		pipe.HDel(ctx, c.Key, c.Member)
	case kind == Hash:
		pipe.HSet(ctx, c.Key, c.Member, *c.Value)
	case removes:
		pipe.SRem(ctx, c.Key, c.Member)
	default:
		pipe.SAdd(ctx, c.Key, c.Member)
	}
}
