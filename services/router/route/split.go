package route

import (
	"context"
	"fmt"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// maxBatchBytes keeps a batch's writes within one message. One that could never be sent would stop its partitions for good.
const maxBatchBytes = wire.MaxMessageBytes * 3 / 4

var failBatchTooLarge = failf(ReasonOutputLimit, "the outputs of one batch of records passed %d MiB", maxBatchBytes>>20)

// Splitter turns batches of records into batches of writes.
type Splitter struct {
	plan  *Plan
	stats *Stats

	// What it has worked out so far.
	sources    map[string]*source
	tallies    map[countKey]*tally
	cacheBytes int

	// fetch numbers, from 1, the occasions for reading the table sets. lastFetch is the last batch's Fetch.
	fetch, lastFetch uint64
	scouted

	// The pass in hand.
	out     output
	members [][]*membership // by set
	claims  []*claim
	counted []*tally
	letters map[letter]*destination

	// The record in hand.
	position
	renderer
	table  *table
	failed []failedRoute
	// unreadableText says that a mask or drop could not be applied, so no letter may carry the record.
	unreadableText bool
	// now and then are the change in hand after and before an update.
	now, then      view
	key, formerKey []byte
	shaped         shaped
	trace          *trace
}

// NewSplitter returns a Splitter that adds its counts to stats.
func (p *Plan) NewSplitter(stats *Stats) *Splitter {
	return &Splitter{
		plan: p, stats: stats, out: output{withTimestamps: slices.ContainsFunc(p.routes, (*route).hasStores)},
		sources: map[string]*source{}, tallies: map[countKey]*tally{}, letters: map[letter]*destination{},
		now: view{vars: p.env.NewVars()}, then: view{vars: p.env.NewVars()},
		members: make([][]*membership, len(p.sets)),
		key:     []byte{}, formerKey: []byte{}, // An empty key is not a null one.
	}
}

// Plan returns the routes that the Splitter applies.
func (s *Splitter) Plan() *Plan { return s.plan }

// Split routes a batch. The caller owns the writes and their data.
//
// Which questions to ask of Redis shows only once the records are read. So a
// pass routes them by the last batch's answers, and then the questions are
// asked. If an answer has changed, which is rare, the pass is made again.
func (s *Splitter) Split(ctx context.Context, batch *Batch, state State) (*flowv1.Writes, []byte, error) {
	if s.cacheBytes > maxCacheBytes {
		*s = *s.plan.NewSplitter(s.stats)
	}
	if batch.Fetch == 0 || batch.Fetch != s.lastFetch {
		s.fetch, s.lastFetch = s.fetch+1, batch.Fetch
	}
	if slices.ContainsFunc(s.plan.routes, (*route).asks) {
		if err := s.scout(ctx, batch, state); err != nil {
			return nil, nil, err
		}
	}
	writes, err := s.pass(batch)
	for _, ask := range []func(context.Context, State) (bool, error){s.askMembers, s.askOwners} {
		var changed bool
		if err == nil {
			changed, err = ask(ctx, state)
		}
		if changed {
			writes, err = s.pass(batch)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	s.publishCounts(batch.Bytes)
	return writes, s.out.finish(writes), nil
}

func (s *Splitter) pass(batch *Batch) (*flowv1.Writes, error) {
	s.out.restart(batch)
	s.dropCounts()
	s.trace.restart()
	clear(s.letters)
	s.claims = s.claims[:0]
	for set := range s.members {
		s.members[set] = s.members[set][:0]
	}
	writes, entries := &flowv1.Writes{}, batch.Entries
	for _, r := range batch.Ranges {
		src, err := s.sourceOf(r.Topic)
		if err != nil {
			return nil, err
		}
		s.count(src.records, uint64(r.Count))
		before := len(s.out.targets)
		s.within = r
		if !s.scouting || src.scouted {
			for i := range r.Count {
				s.entry = &entries[i]
				s.out.offset, s.out.timestamp = s.entry.Offset, s.entry.Timestamp
				s.record(src, s.entry.Key, s.entry.Value)
			}
		}
		entries = entries[r.Count:]
		writes.Ranges = append(writes.Ranges, &flowv1.Range{
			Topic: r.Topic, Partition: r.Partition, From: r.From, Until: r.Until, Epoch: r.Epoch, Count: uint32(len(s.out.targets) - before),
		})
	}
	return writes, nil
}

func (s *Splitter) record(src *source, key, value []byte) {
	changes, control, err := src.reader.Read(key, value)
	switch {
	case err != nil:
		s.deadLetter(letter{failure: failure{ReasonInvalidMessage, err.Error()}}, src, src.masked, key, value)
		return
	case control != "":
		s.trace.noteControl(control)
		s.count(s.tally(countKey{kind: controlCount, name: control}), 1)
		return
	}
	s.table = s.tableOf(src, &changes[0]) // A message holds rows of one table.
	s.failed, s.unreadableText = s.failed[:0], false
	for row := range changes {
		s.change = &changes[row]
		s.routeChange(row)
	}
	for _, f := range s.failed {
		if len(changes) > 1 {
			f.detail = fmt.Sprintf("%d of the message's %d rows failed, first row %d: %s", len(f.failedRows), len(changes), f.failedRows[0]+1, f.detail)
			f.rows = deadletter.ListOf(f.failedRows)
		}
		s.deadLetter(f.letter, src, s.table.masked() || s.unreadableText, key, value)
	}
}

// letter is all of a dead letter but the record.
type letter struct {
	topic, route string
	failure
	// rows is empty for a message of one row.
	rows deadletter.List
}

// failedRoute becomes one dead letter, however many of a message's rows failed.
type failedRoute struct {
	letter
	failedRows []int
}

func (s *Splitter) fail(f *failure, row int) {
	s.unreadableText = s.unreadableText || f.reason == ReasonInvalidJSONText
	if i := slices.IndexFunc(s.failed, func(other failedRoute) bool { return other.route == s.route.Name }); i >= 0 {
		s.failed[i].failedRows = append(s.failed[i].failedRows, row)
		return
	}
	s.failed = append(s.failed, failedRoute{letter{route: s.route.Name, failure: *f}, []int{row}})
}

// deadLetter leaves out a record that may hold masked columns. Its source position still finds it.
func (s *Splitter) deadLetter(l letter, src *source, masked bool, key, value []byte) {
	if masked || len(s.out.Data) > maxBatchBytes {
		key, value = nil, nil
	}
	if masked {
		l.detail += " (the record is left out, as it may hold masked or dropped columns)"
	}
	l.topic = src.topic
	to := s.letters[l]
	if to == nil {
		message := &flowv1.DeadLetter{Reason: l.reason, Detail: l.detail, Rows: string(l.rows), Sinks: s.plan.sinksOf(l.route, src)}
		to = &destination{
			tally:   s.tally(countKey{kind: deadCount, route: l.route, name: l.reason}),
			message: &flowv1.Destination{Route: l.route, Masked: masked, Sink: &flowv1.Destination_DeadLetter{DeadLetter: message}},
		}
		s.letters[l] = to
	}
	s.out.add(to, key, value)
}
