package redissink

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// outbox keeps a dead letter in Redis from the time when Redis's mark passes the
// letter's record until Kafka has committed the letter.
//
// Redis never gets such a record again. Suppose that there were no outbox, Kafka's commit failed, and
// someone then fixed the route. The reread record would give no letter, and Redis would
// skip the record's row. The row would be neither in Redis nor in a letter.
type outbox struct {
	group    string
	topicIDs map[string]string
	// committed is the sequence number of the last batch that Kafka has committed.
	committed *atomic.Uint64
	// readStarts has the offset at which the stream starts to read each partition.
	readStarts map[mark.Partition]int64
	// kafkaStarts has the position at which the Kafka sink starts in each partition.
	kafkaStarts mark.Positions

	// inherited has the entries that earlier streams left, with the letters that have not been added to a batch yet.
	inherited []outboxEntry
	// awaitingCommit has the entries whose letters are all in batches on their way to Kafka, in the order of those batches.
	awaitingCommit []outboxEntry
}

// outboxEntry is one field of a partition's outbox hash. It holds the partition's letters from one chunk.
type outboxEntry struct {
	source  mark.Partition
	field   string
	letters []sink.PendingLetter
	// sequence is the number of the batch that Kafka must commit before the entry can be removed.
	sequence uint64
}

// storedEntry is the JSON form of an outboxEntry in Redis.
type storedEntry struct {
	Version int            `json:"v"`
	TopicID string         `json:"topic_id"`
	Letters []storedLetter `json:"letters"`
}

type storedLetter struct {
	Offset        int64           `json:"offset"`
	Route         string          `json:"route,omitempty"`
	Reason        string          `json:"reason"`
	Detail        string          `json:"detail"`
	Rows          deadletter.List `json:"rows,omitempty"`
	Sink          string          `json:"sink,omitempty"`
	Omitted       bool            `json:"omitted,omitempty"`
	KafkaTimeline int64           `json:"kafka_timeline,omitempty"`
}

func newOutbox(open *flowv1.Open, committed *atomic.Uint64) *outbox {
	return &outbox{group: open.Group, topicIDs: deadletter.TopicIDs(open.Partitions), committed: committed}
}

func (o *outbox) key(p mark.Partition) string {
	return rediskey.Outbox(p, o.group)
}

// load reads the entries that earlier streams left for the partitions.
func (o *outbox) load(ctx context.Context, client redis.Cmdable, partitions []mark.Partition) error {
	pipe, replies := client.Pipeline(), make([]*redis.MapStringStringCmd, len(partitions))
	for i, p := range partitions {
		replies[i] = pipe.HGetAll(ctx, o.key(p))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("reading pending dead letters from Redis: %w", err)
	}
	o.inherited = nil
	for i, p := range partitions {
		for field, text := range replies[i].Val() {
			var stored storedEntry
			if json.Unmarshal([]byte(text), &stored) != nil || stored.Version != mark.FormatVersion {
				return mark.UnknownFormat("field " + field + " of " + o.key(p))
			}
			e := outboxEntry{source: p, field: field}
			for _, l := range stored.Letters {
				e.letters = append(e.letters, sink.PendingLetter{KafkaTimeline: l.KafkaTimeline,
					Source: p, TopicID: stored.TopicID, Offset: l.Offset, Route: l.Route, Reason: l.Reason, Detail: l.Detail, Rows: l.Rows, Sink: l.Sink, Omitted: l.Omitted})
			}
			o.inherited = append(o.inherited, e)
		}
	}
	return nil
}

// newEntries returns an entry for each partition of a chunk that has letters. The letters are those of
// the incomplete rows, and the router's letters at or above the marks for routes that write to Redis.
func (o *outbox) newEntries(batches []*sink.Batch, marks mark.Positions, incomplete []incompleteRow) (entries []outboxEntry) {
	add := func(l deadletter.Letter) {
		i := slices.IndexFunc(entries, func(e outboxEntry) bool { return e.source == l.Source })
		if i < 0 {
			// The mark at the chunk's start is a unique field name, because no other chunk starts at that mark.
			i, entries = len(entries), append(entries, outboxEntry{source: l.Source, field: marks[l.Source].Text(), sequence: batches[len(batches)-1].Sequence})
		}
		pending := sink.PendingLetter{Letter: l}
		if start := o.kafkaStarts[l.Source]; l.Offset >= start.Offset {
			pending.KafkaTimeline = start.Timeline
		}
		entries[i].letters = append(entries[i].letters, pending)
	}
	for _, w := range sink.SelectWrites(batches, marks, sink.IsLetterFor(mark.Redis)) {
		add(w.RouterLetter())
	}
	for _, r := range incomplete {
		add(r.letter())
	}
	return entries
}

// queue adds the entries to a transaction.
func (o *outbox) queue(ctx context.Context, tx redis.Pipeliner, entries []outboxEntry) {
	for _, e := range entries {
		stored := storedEntry{Version: mark.FormatVersion, TopicID: o.topicIDs[e.source.Topic]}
		for _, l := range e.letters {
			stored.Letters = append(stored.Letters, storedLetter{l.Offset, l.Route, l.Reason, l.Detail, l.Rows, l.Sink, l.Omitted, l.KafkaTimeline})
		}
		text, _ := json.Marshal(stored) // It has only numbers and strings.
		tx.HSet(ctx, o.key(e.source), e.field, text)
	}
}

// afterWrite is called once a chunk's transaction has committed. written has the entries that the transaction stored.
//
// afterWrite adds each inherited letter to the batch that has the letter's record.
// If the stream will not read that record, the letter goes to the first batch.
func (o *outbox) afterWrite(batches []*sink.Batch, written []outboxEntry) {
	for _, b := range batches {
		if len(o.inherited) == 0 {
			break
		}
		batchEnds := map[mark.Partition]int64{}
		for _, r := range b.Ranges {
			batchEnds[mark.PartitionOf(r)] = r.Until
		}
		waiting := o.inherited[:0]
		for _, e := range o.inherited {
			e.letters = slices.DeleteFunc(e.letters, func(l sink.PendingLetter) bool {
				due := l.Offset < max(o.readStarts[e.source], batchEnds[e.source]) || !mark.MayBeSameTopic(l.TopicID, o.topicIDs[e.source.Topic])
				if due {
					b.Pending = append(b.Pending, l)
				}
				return due
			})
			if e.sequence = b.Sequence; len(e.letters) > 0 {
				waiting = append(waiting, e)
			} else {
				o.awaitingCommit = append(o.awaitingCommit, e)
			}
		}
		o.inherited = waiting
	}
	for _, e := range written {
		e.letters = nil
		o.awaitingCommit = append(o.awaitingCommit, e)
	}
}

// removeCommitted removes the entries whose letters Kafka has committed.
func (o *outbox) removeCommitted(ctx context.Context, client redis.Cmdable) error {
	pipe := client.Pipeline()
	for committed := o.committed.Load(); len(o.awaitingCommit) > 0 && o.awaitingCommit[0].sequence <= committed; o.awaitingCommit = o.awaitingCommit[1:] {
		pipe.HDel(ctx, o.key(o.awaitingCommit[0].source), o.awaitingCommit[0].field)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("removing committed dead letters from Redis: %w", err)
	}
	return nil
}
