// Package statecopy keeps a copy in Kafka of the Redis keys that a rebuild can't
// make again from the source: the table sets, the owners of keys, a pause, and the
// groups that write the rows of lookups. The copy also records which deployment the consumer group belongs to.
//
// Redis is where the keys are read and edited, by Shunt or by hand. A Copier
// copies each edit to Kafka, and restores what Redis has lost. Any number of
// replicas may do that at once.
package statecopy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// Kind is the Redis type of a key.
type Kind int

// The kinds of key that can be copied.
const (
	String Kind = iota
	Hash
	Set
)

// Key is a Redis key to copy.
type Key struct {
	Name string
	Kind Kind
}

// Content is what a key holds: a hash's fields, a set's members with empty
// values, or a string's value under the empty name. A missing key has none.
type Content map[string]string

// State holds the contents of keys, by their names. A State is never changed once returned.
type State map[string]Content

// Scope returns the keys to copy, and the kafka.topic templates of the routes. Both may change while a service runs.
type Scope func() (keys []Key, outputs []string)

// Copier keeps one service's keys and their copy in step. Goroutines may share it.
type Copier struct {
	cfg   *config.Config
	redis *redis.Client
	scope Scope
	log   *slog.Logger

	// busy guards topic. Unlike a mutex, it lets a caller give up.
	busy  *semaphore.Weighted
	topic *topic
	last  atomic.Pointer[State]
}

// New returns a Copier. It connects on first use.
func New(cfg *config.Config, kafka *kgo.Client, client *redis.Client, scope Scope, log *slog.Logger) *Copier {
	c := &Copier{cfg: cfg, redis: client, scope: scope, log: log, busy: semaphore.NewWeighted(1), topic: &topic{cfg: cfg, admin: kafka}}
	c.last.Store(&State{})
	return c
}

// Last returns the state that the latest Sync left in both Redis and Kafka.
func (c *Copier) Last() State { return *c.last.Load() }

const syncTimeout = 2 * kafkaconn.RequestTimeout

// errAgain means that another replica changed Redis or the topic during a step, or that the step did only a part of the work.
var errAgain = errors.New("the state keeps changing")

// Sync copies the edits made in Redis to Kafka, and restores what Redis has
// lost. It changes neither if the group belongs to another deployment: see IsOtherDeployment.
func (c *Copier) Sync(ctx context.Context) (State, error) {
	err := c.repeat(ctx, c.syncOnce)
	return c.Last(), err
}

// Former returns what a key held when it was last copied. It differs from Last for a set that someone has deleted whole.
func (c *Copier) Former(ctx context.Context, key string) (content Content, err error) {
	err = c.repeat(ctx, func(_ context.Context, _ *redis.Tx, s *snapshot) error {
		content = s.bases[key].Content
		return nil
	})
	return content, err
}

// repeat runs a step on a watched snapshot of Redis and the topic, until no other replica interferes.
func (c *Copier) repeat(ctx context.Context, step func(context.Context, *redis.Tx, *snapshot) error) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if err := c.busy.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting for Kafka topic %s: %w", c.topic.name(), err)
	}
	defer c.busy.Release(1)
	for {
		err := c.redis.Watch(ctx, func(tx *redis.Tx) error {
			if err := tx.Watch(ctx, rediskey.Deployment(c.cfg.Kafka.Group), rediskey.Copied(c.cfg.Kafka.Group)).Err(); err != nil {
				return fmt.Errorf("reading the pipeline's state from Redis: %w", err)
			}
			s, err := c.read(ctx, tx)
			if err != nil {
				return err
			}
			return step(ctx, tx, s)
		})
		if !errors.Is(err, errAgain) && !errors.Is(err, redis.TxFailedErr) || ctx.Err() != nil {
			return err
		}
	}
}

func (c *Copier) syncOnce(ctx context.Context, tx *redis.Tx, s *snapshot) error {
	owner, err := c.identify(ctx, tx, s)
	if err != nil {
		return err
	}
	state, plans := State{rediskey.Deployment(c.cfg.Kafka.Group): {"": owner.ID}}, map[Key]plan{}
	var changes []change
	for _, key := range s.keys {
		p := merge(key, s.contents[key.Name], s.bases[key.Name], c.topic.entries[key.Name], owner.ID, c.topic.next)
		plans[key], state[key.Name], changes = p, p.content, append(changes, p.toKafka...)
	}
	if len(changes) > 0 || !owner.equal(c.topic.owner) {
		if err := c.topic.append(ctx, owner, changes); err != nil {
			return err
		}
	}
	if err := c.write(ctx, tx, s, owner.ID, plans); err != nil {
		return err
	}
	for key, p := range plans {
		if len(p.toRedis) > 0 {
			c.log.Warn("Redis lost changes to a key; restored them from the copy in Kafka", "key", key.Name, "changes", len(p.toRedis))
		}
	}
	c.last.Store(&state)
	return nil
}

// pollInterval is how soon an edit by hand is copied, or a loss restored, with no traffic.
const pollInterval = time.Second

// Follow calls Sync whenever Redis differs from the last state, until ctx ends. While nothing changes, it asks nothing of Kafka.
func (c *Copier) Follow(ctx context.Context) {
	var trouble logs.RepeatedError
	for tick := time.Tick(pollInterval); ; {
		err := c.poll(ctx)
		if err == nil {
			trouble.End(c.log, "copying the state to Kafka again")
		} else if ctx.Err() == nil {
			trouble.Warn(c.log, "cannot copy the state to Kafka, retrying", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (c *Copier) poll(ctx context.Context) error {
	keys, _ := c.scope()
	now, err := readKeys(ctx, c.redis, append(keys, Key{rediskey.Deployment(c.cfg.Kafka.Group), String}))
	if err == nil && !maps.EqualFunc(now, c.Last(), maps.Equal) {
		_, err = c.Sync(ctx)
	}
	return err
}
