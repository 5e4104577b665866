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

// storedBase is a field of that hash.
type storedBase struct {
	Version int `json:"v"`
	base
}

// snapshot is what Redis holds, with the scope for which it was read.
type snapshot struct {
	keys    []Key
	outputs []string

	// id is the deployment's, or empty.
	id       string
	contents State
	bases    map[string]base
}

// read takes a snapshot of Redis, and reads the topic to its end. An edit after the snapshot is for the next Sync.
func (c *Copier) read(ctx context.Context, tx *redis.Tx) (*snapshot, error) {
	s, own := &snapshot{bases: map[string]base{}}, []Key{{rediskey.Deployment(c.cfg.Kafka.Group), String}, {rediskey.Copied(c.cfg.Kafka.Group), Hash}}
	s.keys, s.outputs = c.scope()
	var err error
	if s.contents, err = readKeys(ctx, tx, slices.Concat(own, s.keys)); err != nil {
		return nil, err
	}
	if err := c.topic.catchUp(ctx); err != nil {
		return nil, err
	}
	// After a wipe or another replica's Sync in between, the keys, their bases and the topic would not belong together.
	again, err := readKeys(ctx, tx, own)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(own, func(key Key) bool { return !maps.Equal(again[key.Name], s.contents[key.Name]) }) {
		return nil, errAgain
	}
	s.id = s.contents[rediskey.Deployment(c.cfg.Kafka.Group)][""]
	for name, text := range s.contents[rediskey.Copied(c.cfg.Kafka.Group)] {
		var b storedBase
		if json.Unmarshal([]byte(text), &b) != nil || b.Version != mark.FormatVersion {
			return nil, mark.UnknownFormat(fmt.Sprintf("field %s of %s", name, rediskey.Copied(c.cfg.Kafka.Group)))
		}
		s.bases[name] = b.base
	}
	return s, nil
}

// readKeys takes a key of another type for missing.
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
	if !failed(err) {
		err = nil
	}
	state := State{}
	for i, reply := range replies {
		if failed(reply.Err()) {
			err = cmp.Or(err, reply.Err())
		}
		state[keys[i].Name] = contentOf(reply)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the pipeline's state from Redis: %w", err)
	}
	return state, nil
}

func failed(err error) bool {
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
	// JSON can't hold such a text, and no table has such a name.
	maps.DeleteFunc(content, func(member, value string) bool { return !utf8.ValidString(member) || !utf8.ValidString(value) })
	return content
}

// write restores keys and replaces their bases in one transaction, unless another replica has done so since the snapshot.
func (c *Copier) write(ctx context.Context, tx *redis.Tx, s *snapshot, id string, plans map[Key]plan) error {
	pipe := tx.TxPipeline()
	if s.id != id {
		pipe.Set(ctx, rediskey.Deployment(c.cfg.Kafka.Group), id, 0)
	}
	for key, p := range plans {
		for _, restored := range p.toRedis {
			queueChange(ctx, pipe, key.Kind, restored)
		}
		if p.rebase {
			text, _ := json.Marshal(storedBase{mark.FormatVersion, base{p.content, c.topic.next}}) // It has only numbers and strings.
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
