// Package ordering makes the changes to one key end in the order of their Kafka
// timestamps, also when they lie in different source partitions.
//
// Partitions are read side by side, so under a backlog one can be hours ahead of
// another. A change that is ahead of the pipeline's watermark therefore leaves a
// stamp in Redis: its key, its time and its partition. A change from another
// partition that finds a later stamp is superseded, and is not written. Within
// one partition the offsets decide, whatever the timestamps say.
//
// Stamps are removed once the watermark has passed them. A stream that reads all
// partitions, and is no more than Slack ahead in any of them, needs no stamps.
package ordering

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Slack is how far apart two changes must have been written for their order to be kept.
const Slack = time.Second

var (
	//go:embed claim.lua
	claimSource string
	claimScript = redis.NewScript(claimSource)
)

// Stamps are those of one sink, as one stream uses them. One goroutine may use them at a time.
type Stamps struct {
	// keys names the hash that describes the stamps, and then the stamps' two generations.
	keys        []string
	touchPrefix string
	// stream tells this stream from all others.
	stream string
	// tags has the tag of each of the stream's partitions, and ownTags all of them with spaces between.
	tags    map[mark.Partition]string
	ownTags string
	// committed is the latest Watermarks.Committed, and scanned the one that the last scan used.
	committed, scanned int64
	// nextScan keeps the scans to a small share of Redis's time.
	nextScan time.Time
}

// New returns the stamps of a sink.
func New(sinkName string, open *flowv1.Open) *Stamps {
	s := &Stamps{
		keys:        []string{rediskey.StampState(sinkName, open.Group), rediskey.Stamps(0, sinkName, open.Group), rediskey.Stamps(1, sinkName, open.Group)},
		touchPrefix: rediskey.StampReplacedPrefix(sinkName, open.Group), stream: rand.Text(), tags: map[mark.Partition]string{},
	}
	for _, named := range open.Partitions {
		s.tags[mark.PartitionOf(named)] = tagOf(mark.PartitionOf(named))
	}
	s.ownTags = strings.Join(slices.Collect(maps.Values(s.tags)), " ")
	return s
}

// Begin makes this stream the one that prunes. An earlier stream may not have
// noticed a seek yet, and its watermark would then remove stamps that are needed.
func (s *Stamps) Begin(ctx context.Context, client redis.Cmdable) *redis.IntCmd {
	return client.HSet(ctx, s.keys[0], "v", mark.FormatVersion, "pruner", s.stream)
}

// Chunk is some batches that a sink writes together.
type Chunk struct {
	*Stamps
	// The records' timestamps lie between oldest and newest, and no unread record is older than watermark.
	oldest, newest, watermark int64
	now                       int64
}

// Chunk must be called for all of a stream's batches, in order.
func (s *Stamps) Chunk(batches []*sink.Batch) Chunk {
	c := Chunk{Stamps: s, watermark: batches[0].Watermarks.GetSent(), now: time.Now().UnixMilli()}
	c.oldest = c.now
	for _, b := range batches {
		if s.committed = b.Watermarks.GetCommitted(); len(b.TimestampDeltas) > 0 {
			c.oldest = min(c.oldest, b.BaseTimestamp+slices.Min(b.TimestampDeltas))
			c.newest = max(c.newest, b.BaseTimestamp+slices.Max(b.TimestampDeltas))
		}
	}
	c.newest = min(c.newest, c.now)
	return c
}

// Ahead says whether some partition may still hold changes that are older than the chunk's. The chunk must then be claimed.
func (c Chunk) Ahead() bool { return c.newest > c.watermark+Slack.Milliseconds() }

// Behind says, given the time of the newest stamp, whether some change of the chunk may be superseded. The chunk must then be claimed.
func (c Chunk) Behind(newest int64) bool { return newest > c.oldest+Slack.Milliseconds() }

// NewestKey names the key that changes whenever the time of the newest stamp does.
func (s *Stamps) NewestKey() string { return s.keys[0] }

// ReadNewest adds a read to a pipeline. Once that has run, the result gives the time of the newest stamp, or 0.
func (s *Stamps) ReadNewest(ctx context.Context, pipe redis.Pipeliner) func() int64 {
	reply := pipe.HMGet(ctx, s.keys[0], "newest-0", "newest-1")
	return func() (newest int64) {
		for _, value := range reply.Val() {
			text, _ := value.(string)
			at, _ := strconv.ParseInt(text, 10, 64) // An empty generation has no time.
			newest = max(newest, at)
		}
		return newest
	}
}

// OvertakenKey names a key that is touched when another stream's claim replaces one of a partition's stamps.
// A sink that watches the key from before its own claim until its write never writes over the later change.
func (s *Stamps) OvertakenKey(p mark.Partition) string { return s.touchPrefix + s.tags[p] }

// Versions asks Claim for document versions. Those of a later claim are higher, on whichever stream.
type Versions struct {
	// Count versions are wanted, none of them below Floor.
	Count, Floor int64
}

// Result is the outcome of a claim.
type Result struct {
	// Verdicts has one entry for each change.
	Verdicts []Verdict
	// Newest is the time of the newest stamp, and Version the first of the versions that were asked for.
	Newest, Version int64
}

// Claim stamps the changes that win, and says which are superseded. It may be repeated.
func (c Chunk) Claim(ctx context.Context, client redis.Cmdable, changes []Change, versions Versions) (Result, error) {
	// The first round takes each key to be unstamped, or stamped by its own partition. The next ones are for the keys where that was wrong.
	stored := map[string]string{}
	for unsettled := map[string]bool(nil); ; {
		verdicts, claims := decide(changes, c.tags, stored, c.now)
		settled := func(k claim) bool { return unsettled != nil && !unsettled[k.key] }
		if versions.Count == 0 {
			claims = slices.DeleteFunc(claims, settled)
		}
		// Each round takes new versions. They must not be higher than those of a stream that has taken a settled key since.
		for i := range claims {
			if settled(claims[i]) {
				claims[i].expected = ""
			}
		}
		reply, err := claimScript.Run(ctx, client, c.keys, c.arguments(claims, versions)...).Slice()
		if err != nil {
			return Result{}, fmt.Errorf("stamping changes in Redis: %w", err)
		}
		newest, version, surprises := reply[0].(int64), reply[1].(int64), reply[2].([]any)
		if len(surprises) == 0 {
			return Result{verdicts, newest, version * versionsPerMicrosecond}, nil
		}
		unsettled = map[string]bool{}
		for pair := range slices.Chunk(surprises, 2) {
			key := pair[0].(string)
			stored[key], unsettled[key] = pair[1].(string), true
		}
	}
}

// Versions are nanoseconds, which Lua's numbers can't hold exactly.
const versionsPerMicrosecond = 1000

func (c Chunk) arguments(claims []claim, v Versions) []any {
	var newest int64
	args := make([]any, 6, 6+3*len(claims))
	for i := range claims {
		// go-redis takes a pointer to a string without the allocation that a string in an interface costs.
		k := &claims[i]
		args, newest = append(args, &k.key, &k.expected, &k.text), max(newest, k.time)
	}
	roundUp := func(n int64) int64 { return (n + versionsPerMicrosecond - 1) / versionsPerMicrosecond }
	copy(args, []any{mark.FormatVersion, newest, roundUp(v.Count), roundUp(v.Floor), c.touchPrefix, c.ownTags})
	return args
}
