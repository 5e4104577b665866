// Package versions makes repeated writes harmless in a store that holds no mark.
//
// Such a store resumes from the offset-keeper's position, so it gets writes again after a crash. This package gives
// each write a version. The store must apply a write, or a delete, only if the row has no higher version.
//
// The version can't come from the source: offsets can't be compared across partitions or topics,
// and timestamps can be equal or run backwards. Instead, a record's version is the time at which the
// record first reached the store on its timeline, in nanoseconds by Redis's clock. The version is stored
// in Redis before the write. So a record gets the same version after a crash, and a higher version after a seek.
// Writes that a later change from another partition supersedes are left out, with the help of package ordering.
//
// # The lease
//
// A store must remember the version of a deleted row, or an old write that arrives late would bring the row back.
// If the store forgets that version after some time, its writer must send only within a lease that is much
// shorter than that time. A lease starts whenever Redis confirms that no later stream has begun.
//
// Assigner (assigner.go) serves a sink.StreamWriter, and Direct (direct.go) serves a sink.DirectWriter.
package versions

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

//go:embed store.lua
var versionsSource string
var versionsScript = redis.NewScript(versionsSource)

// Assigner gives versions to one stream's writes to one store. A sink.StreamWriter
// embeds an Assigner, and then lacks only the methods Write and WritesInBackground.
type Assigner struct {
	store sink.Connector
	redis *redis.Client
	open  *flowv1.Open
	// committed is the sequence number of the last batch that Kafka has committed.
	committed *atomic.Uint64

	stamps *ordering.Stamps
	// starts has the position in each partition below which writes are skipped.
	starts   mark.Positions
	versions map[mark.Partition]*versionRanges
	// storedVersions has the JSON text that Redis should hold for each partition's versions.
	storedVersions map[mark.Partition]string
	// chunkPartitions are the partitions that got versions in the last chunk.
	chunkPartitions []mark.Partition
	// leaseStart is when the last successful call of storeVersions began.
	leaseStart time.Time
	// nextVersion is higher than every version that the stream knows to be in use.
	nextVersion int64
}

// NewAssigner returns the Assigner for a stream. state is the Redis that holds the versions and the stamps.
func NewAssigner(store sink.Connector, state *redis.Client, stream *sink.Stream) *Assigner {
	return &Assigner{
		store: store, redis: state, open: stream.Open, committed: &stream.Committed, stamps: ordering.New(store.Name(), stream.Open),
		versions: map[mark.Partition]*versionRanges{}, storedVersions: map[mark.Partition]string{},
	}
}

// Name implements sink.Resumable and sink.Writer.
func (a *Assigner) Name() string { return a.store.Name() }

// versionsField names the Redis hash and the field that hold a partition's versionRanges.
func (a *Assigner) versionsField(p mark.Partition) (key, field string) {
	return rediskey.Versions(a.Name(), p.Topic, a.open.Group), strconv.Itoa(int(p.Number))
}

// Marks implements sink.Resumable. The store has no marks, so it resumes from the offset-keeper's positions.
//
// Marks reads the version ranges, and must do so before the offset-keeper confirms those positions. If a stream
// that has seen a later seek begins in between, Begin finds that the ranges have changed, and does not take them over.
func (a *Assigner) Marks(ctx context.Context) (mark.Positions, error) {
	pipe := a.redis.Pipeline()
	replies := map[mark.Partition]*redis.SliceCmd{}
	for _, partition := range a.open.Partitions {
		p := mark.PartitionOf(partition)
		key, field := a.versionsField(p)
		replies[p] = pipe.HMGet(ctx, key, field)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("reading document versions from Redis: %w", err)
	}
	for p, reply := range replies {
		var known bool
		a.storedVersions[p], _ = reply.Val()[0].(string)
		if a.versions[p], known = parseVersionRanges(a.storedVersions[p]); !known {
			key, field := a.versionsField(p)
			return nil, mark.UnknownFormat("field " + field + " of " + key)
		}
		a.nextVersion = max(a.nextVersion, a.versions[p].Next)
	}
	return nil, nil
}

// Begin implements sink.Resumable. It makes this stream the owner of the version ranges, which fences earlier streams.
func (a *Assigner) Begin(ctx context.Context, all sink.Starts) error {
	starts := all[a.Name()]
	a.starts = starts
	owner := rand.Text()
	for p, start := range starts {
		a.versions[p].begin(start, owner)
	}
	if err := a.storeVersions(ctx, maps.Keys(starts)); err != nil {
		return err
	}
	if err := a.stamps.Begin(ctx, a.redis).Err(); err != nil {
		return fmt.Errorf("writing to Redis: %w", err)
	}
	return nil
}

// Check implements sink.StreamWriter. Without a mark, a lost row can't be noticed.
func (*Assigner) Check(context.Context) error { return nil }

// Prune implements sink.StreamWriter.
func (a *Assigner) Prune(ctx context.Context, scanAbove int64) (int64, error) {
	return a.stamps.Prune(ctx, a.redis, scanAbove)
}

// Write is a write that the store must apply, unless the row has a higher version. All writes of one source record have the same version.
type Write struct {
	// Write is valid only until the next Write is yielded.
	*sink.Write
	Batch   *sink.Batch
	Version int64
}

// belongsTo returns a filter for sink.SelectWrites, which selects the store's destinations.
func belongsTo(store sink.Connector) func(*flowv1.Destination) bool {
	return func(d *flowv1.Destination) bool { return d.GetKafka() == nil && mark.SinkOf(d) == store.Name() }
}

// replacesRow says whether a write to the destination overwrites or deletes an existing row of the store.
func (a *Assigner) replacesRow(d *flowv1.Destination) (replaces bool) {
	if belongsTo(a.store)(d) {
		_, replaces = a.store.Replaces(d)
	}
	return replaces
}

// Assign stores a chunk's versions in Redis, and returns the writes that the store must get, in order. It must be called for every chunk.
func (a *Assigner) Assign(ctx context.Context, batches []*sink.Batch) (iter.Seq[Write], error) {
	chunk, isOwn := a.stamps.Chunk(batches), belongsTo(a.store)
	partitions, offsets := a.offsetsNeedingVersions(batches)
	needsStamps := chunk.AheadOfWatermark() && slices.ContainsFunc(batches, func(b *sink.Batch) bool { return slices.ContainsFunc(b.Destinations, isOwn) })
	if a.chunkPartitions = partitions; len(partitions) == 0 && !needsStamps {
		return func(func(Write) bool) {}, nil
	}
	decisions, err := a.assignVersions(ctx, chunk, batches, partitions, offsets)
	if err != nil {
		return nil, err
	}
	return func(yield func(Write) bool) {
		remaining := decisions
		for b, w := range sink.SelectWrites(batches, nil, isOwn) {
			var decision ordering.Decision
			if remaining != nil && a.replacesRow(w.Destination) {
				decision, remaining = remaining[0], remaining[1:]
			}
			if w.Offset < a.starts[w.Source].Offset {
				continue
			}
			// Within a chunk, versions are assigned partition by partition. So a write that is
			// replaced in the chunk might have a higher version than the write that replaces it, and must not be sent.
			version, unfinished := a.versions[w.Source].version(w.Offset)
			if unfinished && !decision.Superseded && !decision.ReplacedInChunk && !yield(Write{w, b, version}) {
				return
			}
		}
	}, nil
}

// LeaseStart returns when the lease for the last chunk's writes began. If that was more than renewAfter ago, it first renews the lease.
func (a *Assigner) LeaseStart(ctx context.Context, renewAfter time.Duration) (_ time.Time, err error) {
	if time.Since(a.leaseStart) > renewAfter {
		err = a.storeVersions(ctx, slices.Values(a.chunkPartitions))
	}
	return a.leaseStart, err
}

// offsetsNeedingVersions returns the partitions that need versions, in the order of their first
// writes, and the offsets in each partition.
//
// A record on which a route failed needs a version too. If a crash loses the record's dead
// letter and someone fixes the route, the reread record gives a write.
func (a *Assigner) offsetsNeedingVersions(batches []*sink.Batch) (partitions []mark.Partition, offsets map[mark.Partition]*chunkOffsets) {
	offsets = map[mark.Partition]*chunkOffsets{}
	isOwn, isRouterLetter := belongsTo(a.store), sink.IsLetterFor(a.Name())
	for b, w := range sink.SelectWrites(batches, a.starts, func(d *flowv1.Destination) bool { return isOwn(d) || isRouterLetter(d) }) {
		o := offsets[w.Source]
		if o == nil {
			o = &chunkOffsets{first: w.Offset}
			offsets[w.Source], partitions = o, append(partitions, w.Source)
		}
		o.last, o.sequence = w.Offset, b.Sequence
	}
	return partitions, offsets
}

// assignVersions gives versions to the offsets that have none, and stores the version ranges in Redis.
//
// If the chunk needs stamps, assignVersions also updates the stamps, and returns a decision for each
// write that replaces a row. Otherwise it returns nil, because no write can be superseded.
func (a *Assigner) assignVersions(ctx context.Context, chunk ordering.Chunk, batches []*sink.Batch, partitions []mark.Partition, offsets map[mark.Partition]*chunkOffsets) ([]ordering.Decision, error) {
	versionRequest := ordering.VersionRequest{Floor: a.nextVersion}
	for _, o := range offsets {
		versionRequest.Count += o.last + 1 - o.first
	}
	var result ordering.Result
	var err error
	if !chunk.AheadOfWatermark() {
		// Without changes, the call only allocates versions and reads the time of the newest stamp.
		result, err = chunk.UpdateStamps(ctx, a.redis, nil, versionRequest)
		result.Decisions = nil
	}
	if err == nil && (chunk.AheadOfWatermark() || chunk.MayBeSuperseded(result.Newest)) {
		var changes []ordering.Change
		// The writes below the start are stamped too. That is how a rebuild of Redis restores the stamps that were lost.
		for _, w := range sink.SelectWrites(batches, nil, a.replacesRow) {
			// The key is unique, because a namespace has no slash.
			namespace, _ := a.store.Replaces(w.Destination)
			changes = append(changes, ordering.Change{Key: namespace + "/" + string(w.Key), Source: w.Source, Timestamp: w.Timestamp})
		}
		result, err = chunk.UpdateStamps(ctx, a.redis, changes, versionRequest)
	}
	if err != nil {
		return nil, err
	}
	a.nextVersion = max(a.nextVersion, result.FirstVersion)
	for _, p := range partitions {
		a.versions[p].extend(*offsets[p], a.nextVersion, a.committed.Load())
		a.nextVersion = max(a.nextVersion, a.versions[p].Next)
	}
	return result.Decisions, a.storeVersions(ctx, slices.Values(partitions))
}

// storeVersions stores the partitions' version ranges with a compare-and-swap, and renews the lease.
// It fails if another stream has begun, or if Redis has lost the ranges.
func (a *Assigner) storeVersions(ctx context.Context, toStore iter.Seq[mark.Partition]) error {
	var keys []string
	var args []any
	partitions, sentAt := slices.Collect(toStore), time.Now()
	for _, p := range partitions {
		key, field := a.versionsField(p)
		text := a.versions[p].text()
		keys, args = append(keys, key), append(args, field, a.storedVersions[p], text)
		a.storedVersions[p] = text // If the script fails, the stream ends, so this value is not used.
	}
	changed, err := versionsScript.Run(ctx, a.redis, keys, args...).Int()
	if err != nil {
		return fmt.Errorf("storing document versions in Redis: %w", err)
	}
	if changed > 0 {
		return rpc.Errorf(codes.Aborted, "MARK_MOVED", "the document versions of %s are not as this stream left them: Redis lost data, or another stream has begun", partitions[changed-1])
	}
	a.leaseStart = sentAt
	return nil
}
