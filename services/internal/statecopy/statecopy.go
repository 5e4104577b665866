// Package statecopy keeps a copy in Kafka of the Redis keys that a rebuild cannot make again from
// the source: the table sets, the owners of keys, a pause, and the groups that write the rows of
// lookups. The copy is in the state topic, which also records which deployment the consumer group
// belongs to.
//
// Shunt and its users read and edit the keys in Redis. A Copier copies each edit to Kafka, and
// restores what Redis has lost. Any number of replicas may do that at once.
//
// Read Copier.Sync in statecopy.go first, then merge.go, which tells an edit from a loss.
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

// Content is what a key holds, as a map from member to value. A hash has its fields as members. A
// set has its members, with empty values. A string has one member with the empty name. A missing
// key has no members.
type Content map[string]string

// State holds the contents of keys, by their names. A State is never changed once returned.
type State map[string]Content

// Scope returns the keys to copy, and the kafka.topic templates of the routes. Both may change while a service runs.
type Scope func() (keys []Key, outputs []string)

// Copier keeps one service's keys in Redis equal to their copy in Kafka. Goroutines may share it.
type Copier struct {
	cfg   *config.Config
	redis *redis.Client
	scope Scope
	log   *slog.Logger

	// topicLock guards topic. Unlike a mutex, it lets a caller stop waiting when its context ends.
	topicLock *semaphore.Weighted
	topic     *stateTopic
	last      atomic.Pointer[State]
}

// New returns a Copier. It connects on first use.
func New(cfg *config.Config, kafka *kgo.Client, client *redis.Client, scope Scope, log *slog.Logger) *Copier {
	c := &Copier{cfg: cfg, redis: client, scope: scope, log: log, topicLock: semaphore.NewWeighted(1), topic: &stateTopic{cfg: cfg, client: kafka}}
	c.last.Store(&State{})
	return c
}

// Last returns the state that the latest Sync left in both Redis and Kafka.
func (c *Copier) Last() State { return *c.last.Load() }

const syncTimeout = 2 * kafkaconn.RequestTimeout

// errRetry makes withSnapshot run its step again. Either another replica changed Redis or the topic
// during the step, or the step did only a part of the work.
var errRetry = errors.New("the state keeps changing")

// Sync copies the edits made in Redis to Kafka, and restores what Redis has lost. If the group
// belongs to another deployment, Sync changes nothing, and returns an error for which
// IsOtherDeployment is true.
func (c *Copier) Sync(ctx context.Context) (State, error) {
	err := c.withSnapshot(ctx, c.syncOnce)
	return c.Last(), err
}

// LastCopied returns what a key held when it was last copied. For a set that someone has deleted
// completely, LastCopied still returns the members, while Last has none.
func (c *Copier) LastCopied(ctx context.Context, key string) (content Content, err error) {
	err = c.withSnapshot(ctx, func(_ context.Context, _ *redis.Tx, s *snapshot) error {
		content = s.bases[key].Content
		return nil
	})
	return content, err
}

// withSnapshot reads Redis and the topic, and calls step with the snapshot. The deployment's id and
// the merge bases are under WATCH, so the step's Redis transaction fails if another replica changes
// them. After such a failure or errRetry, withSnapshot starts again, until syncTimeout has passed.
func (c *Copier) withSnapshot(ctx context.Context, step func(context.Context, *redis.Tx, *snapshot) error) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if err := c.topicLock.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("waiting for Kafka topic %s: %w", c.topic.name(), err)
	}
	defer c.topicLock.Release(1)
	for {
		err := c.redis.Watch(ctx, func(tx *redis.Tx) error {
			if err := tx.Watch(ctx, rediskey.Deployment(c.cfg.Kafka.Group), rediskey.Copied(c.cfg.Kafka.Group)).Err(); err != nil {
				return fmt.Errorf("reading the pipeline's state from Redis: %w", err)
			}
			s, err := c.readSnapshot(ctx, tx)
			if err != nil {
				return err
			}
			return step(ctx, tx, s)
		})
		if !errors.Is(err, errRetry) && !errors.Is(err, redis.TxFailedErr) || ctx.Err() != nil {
			return err
		}
	}
}

// syncOnce is one attempt of Sync. It writes Kafka before Redis, so a merge base never claims a
// change that Kafka does not have.
func (c *Copier) syncOnce(ctx context.Context, tx *redis.Tx, s *snapshot) error {
	owner, err := c.resolveOwner(ctx, tx, s)
	if err != nil {
		return err
	}
	state, plans := State{rediskey.Deployment(c.cfg.Kafka.Group): {"": owner.ID}}, map[Key]mergePlan{}
	var changes []change
	for _, key := range s.keys {
		p := merge(key, s.contents[key.Name], s.bases[key.Name], c.topic.values[key.Name], owner.ID, c.topic.next)
		plans[key], state[key.Name], changes = p, p.content, append(changes, p.toKafka...)
	}
	if len(changes) > 0 || !owner.equal(c.topic.owner) {
		if err := c.topic.append(ctx, owner, changes); err != nil {
			return err
		}
	}
	if err := c.writeRedis(ctx, tx, s, owner.ID, plans); err != nil {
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

// pollInterval is how often KeepInSync reads Redis. It is the delay until a manual edit is copied, or a
// loss is restored, in a pipeline without traffic.
const pollInterval = time.Second

// KeepInSync calls Sync whenever Redis differs from the last state, until ctx ends. While nothing
// changes, it sends no request to Kafka.
func (c *Copier) KeepInSync(ctx context.Context) {
	var failures logs.RepeatedError
	for tick := time.Tick(pollInterval); ; {
		err := c.poll(ctx)
		if err == nil {
			failures.End(c.log, "copying the state to Kafka again")
		} else if ctx.Err() == nil {
			failures.Warn(c.log, "cannot copy the state to Kafka, retrying", err)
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
	current, err := readKeys(ctx, c.redis, append(keys, Key{rediskey.Deployment(c.cfg.Kafka.Group), String}))
	if err == nil && !maps.EqualFunc(current, c.Last(), maps.Equal) {
		_, err = c.Sync(ctx)
	}
	return err
}
