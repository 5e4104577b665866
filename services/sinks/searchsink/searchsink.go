// Package searchsink writes documents to OpenSearch or Elasticsearch.
//
// The server holds no mark, so writes are repeated, and they are ordered by the
// documents' external versions. No version comes from the source: offsets don't
// compare across partitions or topics, and timestamps tie and run backwards.
// Instead a record's version is the time, in nanoseconds by Redis's clock, at
// which it first came here on its timeline. That is noted in Redis before the
// write, so a replay gives it the same version, and a seek a later one. Package
// ordering leaves out a write that another partition's later change supersedes.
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
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/ordering"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

//go:embed swap.lua
var swapSource string
var swapScript = redis.NewScript(swapSource)

// Concurrency is how many bulk requests a stream has under way at most.
const Concurrency = 4

// streamWriter is the OpenSearch sink of one stream.
type streamWriter struct {
	client    *Client
	redis     *redis.Client
	open      *flowv1.Open
	committed *atomic.Uint64

	stamps *ordering.Stamps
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

// NewStreamWriter implements sink.Client.
func (c *Client) NewStreamWriter(stream *sink.Stream) sink.StreamWriter {
	return &streamWriter{
		client: c, redis: c.redis, open: stream.Open, committed: &stream.Committed, stamps: ordering.New(name, stream.Open),
		grants: map[mark.Partition]*grants{}, stored: map[mark.Partition]string{}, slots: make(chan struct{}, Concurrency),
	}
}

// Name implements sink.Sink.
func (*streamWriter) Name() string { return name }

func (s *streamWriter) place(p mark.Partition) (key, field string) {
	return rediskey.DocumentVersions(p.Topic, s.open.Group), strconv.Itoa(int(p.Number))
}

// Marks implements sink.Sink. There are none, so the keeper's position counts.
// The grants are read now, before that position is, so that Begin can't take
// them from a stream that has seen a later seek.
func (s *streamWriter) Marks(ctx context.Context) (mark.Positions, error) {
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
func (s *streamWriter) Begin(ctx context.Context, all sink.Starts) error {
	starts := all[name]
	s.starts = starts
	owner := rand.Text()
	for p, start := range starts {
		s.grants[p].begin(start, owner)
	}
	if err := s.swap(ctx, maps.Keys(starts)); err != nil {
		return err
	}
	if err := s.stamps.Begin(ctx, s.redis).Err(); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	return nil
}

// Check implements sink.Store. Without a mark, a lost document can't be noticed.
func (*streamWriter) Check(context.Context) error { return nil }

// Prune implements sink.Store.
func (s *streamWriter) Prune(ctx context.Context, scanAbove int64) (int64, error) {
	return s.stamps.Prune(ctx, s.redis, scanAbove)
}

// WritesInBackground implements sink.StreamWriter.
func (*streamWriter) WritesInBackground() bool { return true }

func forOpenSearch(d *flowv1.Destination) bool { return d.GetOpensearch() != nil }

// Write implements sink.Store. It only starts the requests, which end with ctx at the latest.
func (s *streamWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	chunk := s.stamps.Chunk(batches)
	order, spans, size := s.spansOf(batches)
	needsStamps := chunk.Ahead() && slices.ContainsFunc(batches, func(b *sink.Batch) bool { return slices.ContainsFunc(b.Destinations, forOpenSearch) })
	if len(order) == 0 && !needsStamps {
		return nil
	}
	verdicts, err := s.grant(ctx, chunk, batches, order, spans)
	if err != nil {
		return err
	}
	e := encoder{size: min(size, MaxRequestBytes)}
	for b, w := range sink.SelectWrites(batches, nil, forOpenSearch) {
		var verdict ordering.Verdict
		if verdicts != nil && replacesDocument(w.Destination) {
			verdict, verdicts = verdicts[0], verdicts[1:]
		}
		if w.Offset < s.starts[w.Source].Offset {
			continue
		}
		// A chunk's versions go by partition, so a write that is replaced might get the higher one.
		version, open := s.grants[w.Source].version(w.Offset)
		if !open || verdict.Superseded || verdict.Replaced {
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

func replacesDocument(d *flowv1.Destination) bool {
	return forOpenSearch(d) && !d.GetOpensearch().KeepFirst
}

// spansOf returns the partitions that need versions, the offsets that each needs them for, and about the size of the documents.
// A record that a route failed on needs one too. If a crash loses its dead letter and the route is mended, the record comes again as a document.
func (s *streamWriter) spansOf(batches []*sink.Batch) (order []mark.Partition, spans map[mark.Partition]*span, size int) {
	spans = map[mark.Partition]*span{}
	failed := sink.IsLetterFor(name)
	for b, w := range sink.SelectWrites(batches, s.starts, func(d *flowv1.Destination) bool { return forOpenSearch(d) || failed(d) }) {
		at := spans[w.Source]
		if at == nil {
			at = &span{first: w.Offset}
			spans[w.Source], order = at, append(order, w.Source)
		}
		at.last, at.sequence = w.Offset, b.Sequence
		size += actionBytes + len(w.Destination.GetOpensearch().GetIndex()) + len(w.Key) + len(w.Value)
	}
	return order, spans, size
}

// grant gives the spans their versions. It returns a verdict for each write that replaces a document, or nil if none can be superseded.
func (s *streamWriter) grant(ctx context.Context, chunk ordering.Chunk, batches []*sink.Batch, order []mark.Partition, spans map[mark.Partition]*span) ([]ordering.Verdict, error) {
	wanted := ordering.Versions{Floor: s.next}
	for _, at := range spans {
		wanted.Count += at.last + 1 - at.first
	}
	var result ordering.Result
	var err error
	if !chunk.Ahead() {
		result, err = chunk.Claim(ctx, s.redis, nil, wanted)
		result.Verdicts = nil
	}
	if err == nil && (chunk.Ahead() || chunk.Behind(result.Newest)) {
		var changes []ordering.Change
		// The writes below the start are stamped too. That is how a rebuild of Redis restores the stamps that were lost.
		for _, w := range sink.SelectWrites(batches, nil, replacesDocument) {
			// The name of an index has no slash.
			changes = append(changes, ordering.Change{Key: w.Destination.GetOpensearch().Index + "/" + string(w.Key), Source: w.Source, Timestamp: w.Timestamp})
		}
		result, err = chunk.Claim(ctx, s.redis, changes, wanted)
	}
	if err != nil {
		return nil, err
	}
	s.next = max(s.next, result.Version)
	for _, p := range order {
		s.grants[p].extend(*spans[p], s.next, s.committed.Load())
		s.next = max(s.next, s.grants[p].Next)
	}
	return result.Verdicts, s.swap(ctx, slices.Values(order))
}

// swap stores the partitions' grants, unless another stream has begun or Redis has lost them.
func (s *streamWriter) swap(ctx context.Context, partitions iter.Seq[mark.Partition]) error {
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
func (s *streamWriter) start(ctx context.Context, r *request, partitions []mark.Partition) error {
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
