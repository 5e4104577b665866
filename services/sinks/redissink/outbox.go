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

// outbox keeps dead letters in Redis from when Redis's mark passes their records until Kafka has committed them.
//
// Redis never reads such a record again. If Kafka's commit failed and the route
// were then mended, the row would be neither in Redis nor in a letter.
type outbox struct {
	group    string
	topicIDs map[string]string
	// committed is the sequence of the last batch that Kafka has committed.
	committed *atomic.Uint64
	// reading is where the stream starts to read each partition, and kafka where Kafka starts.
	reading map[mark.Partition]int64
	kafka   mark.Positions

	// inherited are an earlier stream's entries, with the letters that no batch has taken yet.
	inherited []outboxEntry
	// passedOn are the entries whose letters are all on their way to Kafka, in the order of their batches.
	passedOn []outboxEntry
}

// outboxEntry is one field of a partition's outbox hash: the letters of one chunk.
type outboxEntry struct {
	source  mark.Partition
	field   string
	letters []sink.PendingLetter
	// sequence is that of the batch with the last of the letters.
	sequence uint64
}

// storedEntry is the stored form of an entry.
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

// load reads what earlier streams left for the partitions.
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
				e.letters = append(e.letters, sink.PendingLetter{KafkaTimeline: l.KafkaTimeline, Letter: deadletter.Letter{
					Source: p, TopicID: stored.TopicID, Offset: l.Offset, Route: l.Route, Reason: l.Reason, Detail: l.Detail, Rows: l.Rows, Sink: l.Sink, Omitted: l.Omitted,
				}})
			}
			o.inherited = append(o.inherited, e)
		}
	}
	return nil
}

// entriesOf returns the entries for a chunk: its letters of routes that write to Redis, from the marks on.
func (o *outbox) entriesOf(batches []*sink.Batch, marks mark.Positions, incomplete []incompleteRow) (entries []outboxEntry) {
	add := func(l deadletter.Letter) {
		i := slices.IndexFunc(entries, func(e outboxEntry) bool { return e.source == l.Source })
		if i < 0 {
			// No other chunk starts at this mark.
			i, entries = len(entries), append(entries, outboxEntry{source: l.Source, field: marks[l.Source].Text(), sequence: batches[len(batches)-1].Sequence})
		}
		pending := sink.PendingLetter{Letter: l}
		if kafka := o.kafka[l.Source]; l.Offset >= kafka.Offset {
			pending.KafkaTimeline = kafka.Timeline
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

// advance follows a written chunk. It gives each inherited letter to the batch
// that has its record, or to the first batch if the stream will not read that record.
func (o *outbox) advance(batches []*sink.Batch, written []outboxEntry) {
	for _, b := range batches {
		if len(o.inherited) == 0 {
			break
		}
		reached := map[mark.Partition]int64{}
		for _, r := range b.Ranges {
			reached[mark.PartitionOf(r)] = r.Until
		}
		waiting := o.inherited[:0]
		for _, e := range o.inherited {
			e.letters = slices.DeleteFunc(e.letters, func(l sink.PendingLetter) bool {
				due := l.Offset < max(o.reading[e.source], reached[e.source]) || !mark.MayBeSameTopic(l.TopicID, o.topicIDs[e.source.Topic])
				if due {
					b.Pending = append(b.Pending, l)
				}
				return due
			})
			if e.sequence = b.Sequence; len(e.letters) > 0 {
				waiting = append(waiting, e)
			} else {
				o.passedOn = append(o.passedOn, e)
			}
		}
		o.inherited = waiting
	}
	for _, e := range written {
		e.letters = nil
		o.passedOn = append(o.passedOn, e)
	}
}

// removeCommitted removes the entries whose letters Kafka has committed.
func (o *outbox) removeCommitted(ctx context.Context, client redis.Cmdable) error {
	pipe := client.Pipeline()
	for committed := o.committed.Load(); len(o.passedOn) > 0 && o.passedOn[0].sequence <= committed; o.passedOn = o.passedOn[1:] {
		pipe.HDel(ctx, o.key(o.passedOn[0].source), o.passedOn[0].field)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("removing committed dead letters from Redis: %w", err)
	}
	return nil
}
