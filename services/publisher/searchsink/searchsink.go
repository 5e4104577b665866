// Package searchsink writes documents to OpenSearch or Elasticsearch.
//
// The server holds no mark, so writes are repeated, and they are ordered by the
// documents' external versions. No version comes from the source: offsets don't
// compare across partitions or topics, and timestamps tie and run backwards.
// Instead a record's version is the time, in nanoseconds by Redis's clock, at
// which it first came here on its timeline. That is noted in Redis before the
// write, so a replay gives it the same version, and a seek a later one.
//
// The server forgets a deleted document's version after index.gc_deletes. So a
// request is sent only within a lease, much shorter than that, which starts
// when Redis confirms that no later stream has begun.
package searchsink

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/publisher/sink"
)

//go:embed swap.lua
var swapSource string
var swapScript = redis.NewScript(swapSource)

// Concurrency is how many bulk requests a stream has under way at most.
const Concurrency = 4

// Sink is the OpenSearch sink of one stream.
type Sink struct {
	client    *Client
	redis     *redis.Client
	open      *flowv1.Open
	committed *atomic.Uint64

	starts mark.Positions
	grants map[mark.Partition]*grants
	// stored is each partition's grants as Redis holds them, and confirmed when it last said so.
	stored    map[mark.Partition]string
	confirmed time.Time
	// next is past every version that the stream knows of.
	next int64

	// slots holds a token for each request under way, and sent has at least those requests.
	slots chan struct{}
	sent  []*request
}

// New returns the sink for a stream. committed is the sequence of the last batch that Kafka has committed.
func New(client *Client, store *redis.Client, open *flowv1.Open, committed *atomic.Uint64) *Sink {
	return &Sink{
		client: client, redis: store, open: open, committed: committed,
		grants: map[mark.Partition]*grants{}, stored: map[mark.Partition]string{}, slots: make(chan struct{}, Concurrency),
	}
}

// Name implements sink.Sink.
func (*Sink) Name() string { return mark.OpenSearch }

func (s *Sink) place(p mark.Partition) (key, field string) {
	return "shunt:versions:" + p.Topic + ":" + s.open.Group, strconv.Itoa(int(p.Number))
}

// Marks implements sink.Sink. There are none, so the keeper's position counts.
// The grants are read now, before that position is, so that Begin can't take
// them from a stream that has seen a later seek.
func (s *Sink) Marks(ctx context.Context) (mark.Positions, error) {
	pipe := s.redis.Pipeline()
	replies := map[mark.Partition]*redis.SliceCmd{}
	for _, named := range s.open.Partitions {
		p := mark.PartitionOf(named)
		key, field := s.place(p)
		replies[p] = pipe.HMGet(ctx, key, field)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("reading document versions from Redis: %w", err)
	}
	for p, reply := range replies {
		var known bool
		s.stored[p], _ = reply.Val()[0].(string)
		if s.grants[p], known = parseGrants(s.stored[p]); !known {
			key, field := s.place(p)
			return nil, mark.UnknownFormat("field " + field + " of " + key)
		}
		s.next = max(s.next, s.grants[p].Next)
	}
	return nil, nil
}

// Begin implements sink.Sink.
func (s *Sink) Begin(ctx context.Context, starts mark.Positions) error {
	s.starts = starts
	owner := rand.Text()
	for p, start := range starts {
		s.grants[p].begin(start, owner)
	}
	return s.swap(ctx, maps.Keys(starts))
}

// Check implements sink.Store. Without a mark, a lost document can't be noticed.
func (*Sink) Check(context.Context) error { return nil }

// Write implements sink.Store. It only starts the requests, which end with ctx at the latest.
func (s *Sink) Write(ctx context.Context, batches []*sink.Batch) error {
	spans := map[mark.Partition]*span{}
	var order []mark.Partition
	size := 0
	for b, w := range s.documents(batches) {
		at := spans[w.Source]
		if at == nil {
			at = &span{first: w.Offset}
			spans[w.Source], order = at, append(order, w.Source)
		}
		at.last, at.sequence = w.Offset, b.Sequence
		size += actionBytes + len(w.Destination.GetOpensearch().Index) + len(w.Key) + len(w.Value)
	}
	if len(order) == 0 {
		return nil
	}
	if err := s.grant(ctx, order, spans); err != nil {
		return err
	}
	e := encoder{size: min(size, MaxRequestBytes)}
	for b, w := range s.documents(batches) {
		version, open := s.grants[w.Source].version(w.Offset)
		if !open {
			continue
		}
		if full := e.add(b, w, version); full != nil {
			if err := s.start(ctx, full, order); err != nil {
				return err
			}
		}
	}
	return s.start(ctx, e.request, order)
}

// documents yields the writes that are the sink's.
func (s *Sink) documents(batches []*sink.Batch) iter.Seq2[*sink.Batch, *sink.Write] {
	return func(yield func(*sink.Batch, *sink.Write) bool) {
		for _, b := range batches {
			if !b.ForOpenSearch() {
				continue
			}
			for w := range b.From(s.starts) {
				if w.Destination.GetOpensearch() != nil && !yield(b, w) {
					return
				}
			}
		}
	}
}

func (s *Sink) grant(ctx context.Context, order []mark.Partition, spans map[mark.Partition]*span) error {
	now, err := s.redis.Time(ctx).Result()
	if err != nil {
		return fmt.Errorf("reading Redis's clock: %w", err)
	}
	for _, p := range order {
		s.grants[p].extend(*spans[p], max(s.next, now.UnixNano()), s.committed.Load())
		s.next = max(s.next, s.grants[p].Next)
	}
	return s.swap(ctx, slices.Values(order))
}

// swap stores the partitions' grants, unless another stream has begun or Redis has lost them.
func (s *Sink) swap(ctx context.Context, partitions iter.Seq[mark.Partition]) error {
	var keys []string
	var args []any
	order, asked := slices.Collect(partitions), time.Now()
	for _, p := range order {
		key, field := s.place(p)
		text := s.grants[p].text()
		keys, args = append(keys, key), append(args, field, s.stored[p], text)
		s.stored[p] = text // A failure ends the stream.
	}
	refused, err := swapScript.Run(ctx, s.redis, keys, args...).Int()
	if err != nil {
		return fmt.Errorf("storing document versions in Redis: %w", err)
	}
	if refused > 0 {
		return rpc.Errorf(codes.Aborted, "MARK_MOVED", "the document versions of %s are not as this stream left them: Redis lost data, or another stream has begun", order[refused-1])
	}
	s.confirmed = asked
	return nil
}

// start sends a request in the background, once it is its turn.
func (s *Sink) start(ctx context.Context, r *request, partitions []mark.Partition) error {
	if r == nil {
		return nil
	}
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	for _, earlier := range s.sent {
		if r.mustFollow(earlier) {
			<-earlier.done
		}
		if earlier.ended() && earlier.err != nil {
			return earlier.err
		}
	}
	s.sent = append(slices.DeleteFunc(s.sent, func(earlier *request) bool { return earlier.ended() && earlier.err == nil }), r)
	if time.Since(s.confirmed) > s.client.lease/10 {
		if err := s.swap(ctx, slices.Values(partitions)); err != nil {
			return err
		}
	}
	leaseEnd := s.confirmed.Add(s.client.lease)
	go func() {
		r.err = s.client.deliver(ctx, r, leaseEnd)
		close(r.done)
		<-s.slots
	}()
	return nil
}
