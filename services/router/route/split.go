package route

import (
	"context"
	"fmt"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

const (
	// pieceBytes is where a batch's writes are cut, between two records.
	pieceBytes = 4 << 20
	// maxRecordOutput keeps a piece within one message. One that could never be sent would stop its partitions for good.
	maxRecordOutput = wire.MaxOutputBytes
)

var (
	failOutputTooLarge = failf(ReasonOutputLimit, "the outputs of one record passed %d MiB", maxRecordOutput>>20)
	failRecordTooLarge = failf(ReasonRecordTooLarge, "the record is larger than %d MiB when decompressed, so it is left out", recordbatch.MaxRecordBytes>>20)
	failBatchTooLarge  = failf(ReasonRecordTooLarge, "the record lies beyond the first %d MiB of its Kafka batch, which only the running pipeline reads; deliver it with shunt offsets seek", recordbatch.MaxWholeBytes>>20)
)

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

// Batch is the writes of some of a batch's records. Its ranges go on where those of the piece before ended.
type Batch struct {
	*flowv1.Writes
	Data []byte
	// Last says that the piece ends its batch.
	Last bool
}

// Split routes a batch, and passes its writes to take in one or more pieces,
// which take then owns. An error of take stops it. All writes of a record are in one piece.
func (s *Splitter) Split(ctx context.Context, batch *Input, state State, take func(Batch) error) error {
	if s.cacheBytes > maxCacheBytes {
		*s = *s.plan.NewSplitter(s.stats)
	}
	if batch.Bytes > pieceBytes { // The Splitter's buffers grow with the largest record.
		s.cacheBytes += batch.Bytes
	}
	if batch.Fetch == 0 || batch.Fetch != s.lastFetch {
		s.fetch, s.lastFetch = s.fetch+1, batch.Fetch
	}
	if slices.ContainsFunc(s.plan.routes, (*route).asks) {
		if err := s.scout(ctx, batch, state); err != nil {
			return err
		}
	}
	for {
		writes, routed, err := s.routePiece(ctx, batch, state)
		if err != nil {
			return err
		}
		last, bytes := routed == len(batch.Records), batch.Bytes
		if !last {
			batch = batch.after(routed)
			bytes -= batch.Bytes
		}
		s.publishCounts(bytes)
		if err := take(Batch{writes, s.out.finish(writes), last}); err != nil || last {
			return err
		}
	}
}

// routePiece routes a batch's first records, and returns how many.
//
// Which questions to ask of Redis shows only once the records are read. So a
// pass routes them by the last batch's answers, and then the questions are
// asked. If an answer has changed, which is rare, the pass is made again. That
// pass goes no further than the one before, as nothing was asked for later records.
func (s *Splitter) routePiece(ctx context.Context, batch *Input, state State) (writes *flowv1.Writes, routed int, err error) {
	writes, routed, err = s.pass(batch, len(batch.Records))
	for _, ask := range []func(context.Context, State) (bool, error){s.askMembers, s.askOwners} {
		var changed bool
		if err == nil {
			changed, err = ask(ctx, state)
		}
		if changed {
			writes, routed, err = s.pass(batch, routed)
		}
	}
	return writes, routed, err
}

// pass routes a batch's records until it has routed the most, or has filled a piece.
func (s *Splitter) pass(batch *Input, most int) (writes *flowv1.Writes, routed int, err error) {
	s.out.restart(batch)
	s.dropCounts()
	s.trace.restart()
	clear(s.letters)
	s.claims = s.claims[:0]
	for set := range s.members {
		s.members[set] = s.members[set][:0]
	}
	writes = &flowv1.Writes{}
	for _, r := range batch.Ranges {
		src, err := s.sourceOf(r.Topic)
		if err != nil {
			return nil, 0, err
		}
		before := len(s.out.targets)
		s.within = r
		n := s.records(src, batch.Records[routed:min(routed+int(r.Count), most)])
		s.count(src.records, uint64(n))
		routed += n
		covered := &flowv1.Range{Topic: r.Topic, Partition: r.Partition, From: r.From, Until: r.Until, Epoch: r.Epoch, Count: uint32(len(s.out.targets) - before)}
		if n < int(r.Count) {
			if n > 0 {
				covered.Until, covered.Epoch = s.entry.Offset+1, s.entry.Epoch
				writes.Ranges = append(writes.Ranges, covered)
			}
			break
		}
		writes.Ranges = append(writes.Ranges, covered)
	}
	return writes, routed, nil
}

// records routes entries until the piece is full, and returns how many.
func (s *Splitter) records(src *source, entries []InputRecord) int {
	if s.scouting && !src.scouted {
		return len(entries)
	}
	for i := range entries {
		if s.out.recordStart = s.out.size(); s.out.recordStart >= pieceBytes && !s.scouting {
			return i
		}
		s.entry = &entries[i]
		s.out.offset, s.out.timestamp = s.entry.Offset, s.entry.Timestamp
		s.record(src, s.entry.Key, s.entry.Value)
	}
	return len(entries)
}

// sizeFailure is nil unless a record is too large to route, or stands in for one that was not read.
func sizeFailure(key, value []byte) *failure {
	switch {
	case len(key)+len(value) > recordbatch.MaxRecordBytes || string(value) == recordbatch.TooLarge:
		return failRecordTooLarge
	case string(value) == recordbatch.BeyondLimit:
		return failBatchTooLarge
	}
	return nil
}

func (s *Splitter) record(src *source, key, value []byte) {
	if f := sizeFailure(key, value); f != nil {
		s.addLetter(letter{failure: *f, omitted: true}, src, nil, nil)
		return
	}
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
	// omitted says that the letter leaves the record out.
	omitted bool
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

// deadLetter leaves out a record that may hold masked columns, or has no room. Its source position still finds it.
func (s *Splitter) deadLetter(l letter, src *source, masked bool, key, value []byte) {
	if masked {
		l.detail += " (the record is left out, as it may hold masked or dropped columns)"
	}
	if l.omitted = masked || s.out.ofRecord()+len(key)+len(value) > maxRecordOutput; l.omitted {
		key, value = nil, nil
	}
	s.addLetter(l, src, key, value)
}

func (s *Splitter) addLetter(l letter, src *source, key, value []byte) {
	l.topic = src.topic
	to := s.letters[l]
	if to == nil {
		message := &flowv1.DeadLetter{Reason: l.reason, Detail: l.detail, Rows: string(l.rows), Sinks: s.plan.sinksLacking(l, src)}
		to = &destination{
			tally:   s.tally(countKey{kind: deadCount, route: l.route, name: l.reason}),
			message: &flowv1.Destination{Route: l.route, Masked: l.omitted, Sink: &flowv1.Destination_DeadLetter{DeadLetter: message}},
		}
		s.letters[l] = to
	}
	s.out.add(to, key, value)
}
