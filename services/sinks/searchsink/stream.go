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

//go:embed versions.lua
var versionsSource string
var versionsScript = redis.NewScript(versionsSource)

// Concurrency is the most bulk requests that a stream has in flight.
const Concurrency = 4

// streamWriter writes one pipeline stream to OpenSearch.
type streamWriter struct {
	client *client
	redis  *redis.Client
	open   *flowv1.Open
	// committed is the sequence number of the last batch that Kafka has committed.
	committed *atomic.Uint64

	stamps *ordering.Stamps
	// starts has the position in each partition below which the writer skips writes.
	starts   mark.Positions
	versions map[mark.Partition]*versionRanges
	// storedVersions has the JSON text that Redis should hold for each partition's versions.
	storedVersions map[mark.Partition]string
	// leaseStart is when the last successful call of storeVersions began.
	leaseStart time.Time
	// nextVersion is higher than every version that the stream knows to be in use.
	nextVersion int64

	// slots holds a token for each request in flight.
	slots chan struct{}
	// started has every request in flight, and may still have requests that are done.
	started []*request
}

// NewStreamWriter implements sink.Client.
func (c *client) NewStreamWriter(stream *sink.Stream) sink.StreamWriter {
	return &streamWriter{
		client: c, redis: c.redis, open: stream.Open, committed: &stream.Committed, stamps: ordering.New(name, stream.Open),
		versions: map[mark.Partition]*versionRanges{}, storedVersions: map[mark.Partition]string{}, slots: make(chan struct{}, Concurrency),
	}
}

// Name implements sink.Resumable and sink.Writer.
func (*streamWriter) Name() string { return name }

// versionsField names the Redis hash and the field that hold a partition's versionRanges.
func (s *streamWriter) versionsField(p mark.Partition) (key, field string) {
	return rediskey.DocumentVersions(p.Topic, s.open.Group), strconv.Itoa(int(p.Number))
}

// Marks implements sink.Resumable. OpenSearch has no marks, so it resumes from the offset-keeper's positions.
//
// Marks reads the version ranges, and must do so before the offset-keeper confirms those positions. If a stream
// that has seen a later seek begins in between, Begin finds that the ranges have changed, and does not take them over.
func (s *streamWriter) Marks(ctx context.Context) (mark.Positions, error) {
	pipe := s.redis.Pipeline()
	replies := map[mark.Partition]*redis.SliceCmd{}
	for _, partition := range s.open.Partitions {
		p := mark.PartitionOf(partition)
		key, field := s.versionsField(p)
		replies[p] = pipe.HMGet(ctx, key, field)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("reading document versions from Redis: %w", err)
	}
	for p, reply := range replies {
		var known bool
		s.storedVersions[p], _ = reply.Val()[0].(string)
		if s.versions[p], known = parseVersionRanges(s.storedVersions[p]); !known {
			key, field := s.versionsField(p)
			return nil, mark.UnknownFormat("field " + field + " of " + key)
		}
		s.nextVersion = max(s.nextVersion, s.versions[p].Next)
	}
	return nil, nil
}

// Begin implements sink.Resumable. It makes this stream the owner of the version ranges, which fences earlier streams.
func (s *streamWriter) Begin(ctx context.Context, all sink.Starts) error {
	starts := all[name]
	s.starts = starts
	owner := rand.Text()
	for p, start := range starts {
		s.versions[p].begin(start, owner)
	}
	if err := s.storeVersions(ctx, maps.Keys(starts)); err != nil {
		return err
	}
	if err := s.stamps.Begin(ctx, s.redis).Err(); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	return nil
}

// Check implements sink.StreamWriter. Without a mark, a lost document can't be noticed.
func (*streamWriter) Check(context.Context) error { return nil }

// Prune implements sink.StreamWriter.
func (s *streamWriter) Prune(ctx context.Context, scanAbove int64) (int64, error) {
	return s.stamps.Prune(ctx, s.redis, scanAbove)
}

// WritesInBackground implements sink.StreamWriter.
func (*streamWriter) WritesInBackground() bool { return true }

func isForOpenSearch(d *flowv1.Destination) bool { return d.GetOpensearch() != nil }

// Write implements sink.Writer. It stores the versions in Redis, and then only starts the
// bulk requests. The batches wait for those requests, which end at the latest when ctx ends.
func (s *streamWriter) Write(ctx context.Context, batches []*sink.Batch) error {
	chunk := s.stamps.Chunk(batches)
	partitions, offsets, size := s.offsetsNeedingVersions(batches)
	needsStamps := chunk.AheadOfWatermark() && slices.ContainsFunc(batches, func(b *sink.Batch) bool { return slices.ContainsFunc(b.Destinations, isForOpenSearch) })
	if len(partitions) == 0 && !needsStamps {
		return nil
	}
	decisions, err := s.assignVersions(ctx, chunk, batches, partitions, offsets)
	if err != nil {
		return err
	}
	e := encoder{size: min(size, MaxRequestBytes)}
	for b, w := range sink.SelectWrites(batches, nil, isForOpenSearch) {
		var decision ordering.Decision
		if decisions != nil && replacesDocument(w.Destination) {
			decision, decisions = decisions[0], decisions[1:]
		}
		if w.Offset < s.starts[w.Source].Offset {
			continue
		}
		// Within a chunk, versions are assigned partition by partition. So a write that is
		// replaced in the chunk might have a higher version than the write that replaces it, and must not be sent.
		version, open := s.versions[w.Source].version(w.Offset)
		if !open || decision.Superseded || decision.ReplacedInChunk {
			continue
		}
		if full := e.add(b, w, version); full != nil {
			if err := s.sendInBackground(ctx, full, partitions); err != nil {
				return err
			}
		}
	}
	return s.sendInBackground(ctx, e.request, partitions)
}

// replacesDocument says whether a write to the destination overwrites or deletes an existing document.
func replacesDocument(d *flowv1.Destination) bool {
	return isForOpenSearch(d) && !d.GetOpensearch().KeepFirst
}

// offsetsNeedingVersions returns the partitions that need versions, in the order of their first
// writes, and the offsets in each partition. size is about the number of bytes that the requests will have.
//
// A record on which a route failed needs a version too. If a crash loses the record's dead
// letter and someone fixes the route, the reread record gives a document.
func (s *streamWriter) offsetsNeedingVersions(batches []*sink.Batch) (partitions []mark.Partition, offsets map[mark.Partition]*chunkOffsets, size int) {
	offsets = map[mark.Partition]*chunkOffsets{}
	isRouterLetter := sink.IsLetterFor(name)
	for b, w := range sink.SelectWrites(batches, s.starts, func(d *flowv1.Destination) bool { return isForOpenSearch(d) || isRouterLetter(d) }) {
		o := offsets[w.Source]
		if o == nil {
			o = &chunkOffsets{first: w.Offset}
			offsets[w.Source], partitions = o, append(partitions, w.Source)
		}
		o.last, o.sequence = w.Offset, b.Sequence
		size += actionBytes + len(w.Destination.GetOpensearch().GetIndex()) + len(w.Key) + len(w.Value)
	}
	return partitions, offsets, size
}

// assignVersions gives versions to the offsets that have none, and stores the version ranges in Redis.
//
// If the chunk needs stamps, assignVersions also updates the stamps, and returns a decision for each
// write that replaces a document. Otherwise it returns nil, because no write can be superseded.
func (s *streamWriter) assignVersions(ctx context.Context, chunk ordering.Chunk, batches []*sink.Batch, partitions []mark.Partition, offsets map[mark.Partition]*chunkOffsets) ([]ordering.Decision, error) {
	versionRequest := ordering.VersionRequest{Floor: s.nextVersion}
	for _, o := range offsets {
		versionRequest.Count += o.last + 1 - o.first
	}
	var result ordering.Result
	var err error
	if !chunk.AheadOfWatermark() {
		// Without changes, the call only allocates versions and reads the time of the newest stamp.
		result, err = chunk.UpdateStamps(ctx, s.redis, nil, versionRequest)
		result.Decisions = nil
	}
	if err == nil && (chunk.AheadOfWatermark() || chunk.MayBeSuperseded(result.Newest)) {
		var changes []ordering.Change
		// The writes below the start are stamped too. That is how a rebuild of Redis restores the stamps that were lost.
		for _, w := range sink.SelectWrites(batches, nil, replacesDocument) {
			// The key is unique, because the name of an index has no slash.
			changes = append(changes, ordering.Change{Key: w.Destination.GetOpensearch().Index + "/" + string(w.Key), Source: w.Source, Timestamp: w.Timestamp})
		}
		result, err = chunk.UpdateStamps(ctx, s.redis, changes, versionRequest)
	}
	if err != nil {
		return nil, err
	}
	s.nextVersion = max(s.nextVersion, result.FirstVersion)
	for _, p := range partitions {
		s.versions[p].extend(*offsets[p], s.nextVersion, s.committed.Load())
		s.nextVersion = max(s.nextVersion, s.versions[p].Next)
	}
	return result.Decisions, s.storeVersions(ctx, slices.Values(partitions))
}

// storeVersions stores the partitions' version ranges with a compare-and-swap, and renews the lease.
// It fails if another stream has begun, or if Redis has lost the ranges.
func (s *streamWriter) storeVersions(ctx context.Context, toStore iter.Seq[mark.Partition]) error {
	var keys []string
	var args []any
	partitions, sentAt := slices.Collect(toStore), time.Now()
	for _, p := range partitions {
		key, field := s.versionsField(p)
		text := s.versions[p].text()
		keys, args = append(keys, key), append(args, field, s.storedVersions[p], text)
		s.storedVersions[p] = text // If the script fails, the stream ends, so this value is not used.
	}
	changed, err := versionsScript.Run(ctx, s.redis, keys, args...).Int()
	if err != nil {
		return fmt.Errorf("storing document versions in Redis: %w", err)
	}
	if changed > 0 {
		return rpc.Errorf(codes.Aborted, "MARK_MOVED", "the document versions of %s are not as this stream left them: Redis lost data, or another stream has begun", partitions[changed-1])
	}
	s.leaseStart = sentAt
	return nil
}

// sendInBackground starts to send a request, which may be nil. It first waits for a free slot, and for the earlier
// requests that the request must follow. It renews the lease if a tenth of the lease has passed.
// It returns the error of any earlier request that has failed.
func (s *streamWriter) sendInBackground(ctx context.Context, r *request, partitions []mark.Partition) error {
	if r == nil {
		return nil
	}
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	for _, earlier := range s.started {
		if r.mustFollow(earlier) {
			<-earlier.done
		}
		if earlier.isDone() && earlier.err != nil {
			return earlier.err
		}
	}
	s.started = append(slices.DeleteFunc(s.started, func(earlier *request) bool { return earlier.isDone() && earlier.err == nil }), r)
	if time.Since(s.leaseStart) > s.client.lease/10 {
		if err := s.storeVersions(ctx, slices.Values(partitions)); err != nil {
			return err
		}
	}
	leaseEnd := s.leaseStart.Add(s.client.lease)
	go func() {
		r.err = s.client.send(ctx, r, leaseEnd)
		close(r.done)
		<-s.slots
	}()
	return nil
}
