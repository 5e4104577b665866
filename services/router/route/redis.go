package route

import (
	"bytes"
	"slices"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/format"
)

var failReservedKey = failf(ReasonReservedKey, "the key would overwrite Shunt's own state: a shunt:* key, an offsets hash or a tables_from set")

// redisOutput is a route's `redis`, compiled.
type redisOutput struct {
	key   template
	ttlMS int64
}

func (p *Plan) compileRedis(r *route, at place) error {
	if r.Redis == nil {
		return nil
	}
	at = at.at("redis")
	key, err := parseKey(r.Redis.Key, r.variables())
	switch ttl := r.Redis.Ttl; {
	case err != nil:
		return at.at("key").errorf("%v", err)
	case !key.perRow():
		return at.at("key").errorf("needs {pk} or a {row.column}, or all rows would share one key")
	case r.each != nil && !slices.ContainsFunc(key, part.fromItem):
		return at.at("key").errorf("needs an {item.field}, or all of a row's elements would share one key")
	case slices.ContainsFunc(key, r.hidesPartly):
		return at.at("key").errorf("%s", failPartialKey.detail)
	case key.uses("op", "OP"):
		return at.at("key").errorf("cannot hold the operation, or a delete would miss the row's key")
	case p.reserved.Resembles(key.prefix()):
		return at.at("key").errorf("%s", failReservedKey.detail)
	case ttl != nil && ttl.AsDuration() < time.Millisecond:
		return at.at("ttl").errorf("expected at least 1ms")
	}
	r.redis = &redisOutput{key, r.Redis.Ttl.AsDuration().Milliseconds()}
	return nil
}

// redisTarget is a Redis output bound to a table.
type redisTarget struct {
	key template
	to  *destination
}

func (s *Splitter) bindRedis(r *route, t *table, op format.Op) (store, *failure) {
	if t.name == "" && r.redis.key.uses("table", "TABLE") {
		return store{}, failNoTable
	}
	target := &redisTarget{key: r.redis.key.bind(t, op, keyName)}
	target.to = s.redisDestination(r, target, nil)
	bound := store{keyed: target, byIdentity: target.key.uses("pk")}
	if !r.Merge {
		bound.claim = t.claimOn(target.key)
	}
	return bound, nil
}

func (s *Splitter) redisDestination(r *route, target *redisTarget, keep []string) *destination {
	return s.destination(countKey{outputCount, r.Name, SinkRedis, clip(target.key.String())}, &flowv1.Destination{
		Route: r.Name,
		Sink:  &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{TtlMs: r.redis.ttlMS, KeepColumns: keep}},
	})
}

// write lets the members in keep retain their stored values.
func (target *redisTarget) write(s *Splitter, value []byte, keep []string) *failure {
	var ok bool
	if s.key, ok = s.render(s.key[:0], target.key, forRedisKey); !ok {
		return s.gap.failure("redis.key")
	}
	if s.plan.reserved.Has(s.key) {
		return failReservedKey
	}
	if value != nil && len(keep) > 0 {
		s.out.add(s.redisDestination(s.route, target, slices.Clone(keep)), s.key, value)
	} else {
		s.out.add(target.to, s.key, value)
	}
	return nil
}

func (target *redisTarget) removeFormer(s *Splitter, leaves bool) {
	var had, has bool
	s.before = true
	s.formerKey, had = s.render(s.formerKey[:0], target.key, forRedisKey)
	s.before = false
	if had && !leaves {
		s.key, has = s.render(s.key[:0], target.key, forRedisKey)
	}
	if had && (!has || !bytes.Equal(s.key, s.formerKey)) && !s.plan.reserved.Has(s.formerKey) {
		s.out.add(target.to, s.formerKey, nil)
	}
}
