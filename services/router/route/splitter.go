package route

import (
	"context"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/shape"
	"github.com/shunt-cdc/shunt/services/router/route/template"
)

const (
	// batchBytes is the size at which a batch ends. A batch always ends between two records.
	batchBytes = 4 << 20
	// maxRecordOutput limits the writes of one record, so that each batch fits into one gRPC message.
	// A batch that could never be sent would stop its partitions for ever.
	maxRecordOutput = wire.MaxOutputBytes

	// A Splitter drops all its caches and buffers once they take about maxCacheBytes, so that records with
	// ever new names cannot exhaust memory. cacheEntryBytes is the estimate for one table or destination.
	maxCacheBytes   = 32 << 20
	cacheEntryBytes = 512
)

var (
	failRecordTooLarge    = failure.Newf(failure.RecordTooLarge, "the record is larger than %d MiB when decompressed, so it is left out", recordbatch.MaxRecordBytes>>20)
	failRecordBeyondLimit = failure.Newf(failure.RecordTooLarge, "the record lies beyond the first %d MiB of its Kafka batch, which only the running pipeline reads; deliver it with shunt offsets seek", recordbatch.MaxDecompressedBytes>>20)
)

// Splitter turns inputs into batches of writes. It belongs to one goroutine.
//
// Its fields are caches, results that are being collected, and reused buffers. The current
// record, row and route are not fields: they are passed as arguments (changedRow and routedRow).
type Splitter struct {
	plan  *Plan
	stats *Stats

	// Caches that last from one input to the next. cacheBytes estimates their size.
	sources    map[string]*source
	counters   map[countKey]*counter
	cacheBytes int
	// fetchNumber counts the fetches from 1. A table's membership in a set is read once for each
	// number. lastFetch is the Fetch of the last input.
	fetchNumber, lastFetch uint64

	// prefetched caches what first_seen and lookup have read from Redis for the current input.
	prefetched prefetched

	// The results of the current pass. trace is nil except in Explain and Analyze.
	pass  passState
	out   batchBuilder
	trace *trace

	// Reused buffers, which keep routing free of allocations.
	currentImage, formerImage rowImage
	renderer                  template.Renderer
	shaper                    shape.Shaper
	failedRoutes              []failedRoute
	// name is for the name of a topic or namespace.
	key, formerKey, name, eventTime []byte
}

// passState is what one pass over an input's records collects beside the writes. routeBatch explains passes.
type passState struct {
	// number counts the passes from 1. A cached object stores the number of the last pass that listed it, so a pass lists each object once.
	number uint64
	// memberships lists, for each table set, the tables to query. claims lists the owner claims to query.
	memberships [][]*membership
	claims      []*ownerClaim
	// counters lists the counters that have a pending count.
	counters []*counter
	// letters holds the destinations of the dead letters.
	letters map[letter]*destination
}

// start begins the next pass, and discards what the last pass collected.
func (p *passState) start() {
	p.number++
	for set := range p.memberships {
		p.memberships[set] = p.memberships[set][:0]
	}
	for _, c := range p.counters {
		c.pending = 0
	}
	p.claims, p.counters = p.claims[:0], p.counters[:0]
	clear(p.letters)
}

// NewSplitter returns a Splitter that adds its counts to stats.
func (p *Plan) NewSplitter(stats *Stats) *Splitter {
	return &Splitter{
		plan: p, stats: stats,
		sources: map[string]*source{}, counters: map[countKey]*counter{},
		pass:         passState{memberships: make([][]*membership, len(p.sets)), letters: map[letter]*destination{}},
		out:          batchBuilder{withTimestamps: slices.ContainsFunc(p.routes, (*route).hasStores)},
		currentImage: rowImage{vars: p.variables.env.NewVars()},
		formerImage:  rowImage{vars: p.variables.env.NewVars(), former: true},
		// The buffers must not be nil, or an empty key would be written as a null key.
		key: []byte{}, formerKey: []byte{},
	}
}

// Plan returns the routes that the Splitter applies.
func (s *Splitter) Plan() *Plan { return s.plan }

// Batch is the writes of some of an input's records. Its ranges start where the ranges of the previous batch ended.
type Batch struct {
	*flowv1.Writes
	// Data holds the keys, values and header values of the writes.
	Data []byte
	// Last says that this is the last batch of its input.
	Last bool
}

// Split routes an input, and passes its writes to emit in one or more batches. All writes of a record
// are in one batch. emit owns the batch that it gets. If emit returns an error, Split stops.
func (s *Splitter) Split(ctx context.Context, input *Input, state State, emit func(Batch) error) error {
	if s.cacheBytes > maxCacheBytes {
		*s = *s.plan.NewSplitter(s.stats)
	}
	if input.Bytes > batchBytes { // The Splitter's buffers grow with the largest record.
		s.cacheBytes += input.Bytes
	}
	if input.Fetch == 0 || input.Fetch != s.lastFetch {
		s.fetchNumber, s.lastFetch = s.fetchNumber+1, input.Fetch
	}
	if slices.ContainsFunc(s.plan.routes, (*route).needsPrefetch) {
		if err := s.prefetch(ctx, input, state); err != nil {
			return err
		}
	}
	for {
		writes, routed, err := s.routeBatch(ctx, input, state)
		if err != nil {
			return err
		}
		last, routedBytes := routed == len(input.Records), input.Bytes
		if !last {
			input = input.withoutFirst(routed)
			routedBytes -= input.Bytes
		}
		s.publishCounts(routedBytes)
		if err := emit(Batch{writes, s.out.finish(writes), last}); err != nil || last {
			return err
		}
	}
}

// routeBatch routes as many of an input's first records as fit into one batch, and returns their number.
//
// Routing depends on the table sets and the key owners in Redis, but only the records show which tables
// to query. So a first pass routes the records with the cached responses, and collects the queries.
// Then Redis is queried. If a response differs from the cache, which is rare, the pass is repeated.
// The repeated pass goes no further than the pass before it, because no query covered the later records.
func (s *Splitter) routeBatch(ctx context.Context, input *Input, state State) (writes *flowv1.Writes, routed int, err error) {
	writes, routed, err = s.routePass(input, len(input.Records))
	for _, refresh := range []func(context.Context, State) (bool, error){s.refreshMemberships, s.refreshOwners} {
		var changed bool
		if err == nil {
			changed, err = refresh(ctx, state)
		}
		if changed {
			writes, routed, err = s.routePass(input, routed)
		}
	}
	return writes, routed, err
}

// routePass routes an input's records until the batch is full, or until maxRecords are routed.
// The returned writes have only their ranges. The rest of the batch is in s.out.
func (s *Splitter) routePass(input *Input, maxRecords int) (writes *flowv1.Writes, routed int, err error) {
	s.pass.start()
	s.out.start(input, s.pass.number)
	s.trace.reset()
	writes = &flowv1.Writes{}
	for _, r := range input.Ranges {
		src, err := s.sourceOf(r.Topic)
		if err != nil {
			return nil, 0, err
		}
		writesBefore := s.out.writeCount()
		n := s.routeRange(src, r, input.Records[routed:min(routed+int(r.Count), maxRecords)])
		s.count(src.records, uint64(n))
		routed += n
		covered := &flowv1.Range{Topic: r.Topic, Partition: r.Partition, From: r.From, Until: r.Until, Epoch: r.Epoch, Count: uint32(s.out.writeCount() - writesBefore)}
		if n < int(r.Count) {
			if n > 0 {
				lastRouted := &input.Records[routed-1]
				covered.Until, covered.Epoch = lastRouted.Offset+1, lastRouted.Epoch
				writes.Ranges = append(writes.Ranges, covered)
			}
			break
		}
		writes.Ranges = append(writes.Ranges, covered)
	}
	return writes, routed, nil
}

// routeRange routes records of one range until the batch is full, and returns how many it has routed.
func (s *Splitter) routeRange(src *source, inRange *flowv1.Range, records []InputRecord) int {
	for i := range records {
		if s.out.size() >= batchBytes {
			return i
		}
		s.out.startRecord(&records[i])
		s.routeRecord(src, sourceRecord{&records[i], inRange})
	}
	return len(records)
}

// routeRecord parses a record, routes each of its rows, and adds its dead letters.
func (s *Splitter) routeRecord(src *source, record sourceRecord) {
	if f := checkRecordSize(record); f != nil {
		s.writeLetter(letter{Failure: *f, omitsRecord: true}, src, nil, nil)
		return
	}
	changes, control, err := src.reader.Read(record.Key, record.Value)
	switch {
	case err != nil:
		s.addDeadLetter(letter{Reason: failure.InvalidMessage, Detail: err.Error()}, src, record, src.hasMasks)
		return
	case control != "":
		s.trace.addControl(control)
		s.count(s.counterOf(countKey{kind: controlCount, name: control}), 1)
		return
	}
	t := s.tableOf(src, &changes[0]) // All rows of a record belong to one table.
	failed := s.failedRoutes[:0]
	for i := range changes {
		failed = s.routeRow(&changedRow{record, t, &changes[i], i}, failed)
	}
	if len(failed) > 0 {
		s.addDeadLetters(failed, t, record, len(changes))
		s.failedRoutes = failed
	}
}

// checkRecordSize fails if a record is too large to route, or is the marker for a record that was not read.
func checkRecordSize(r sourceRecord) *failure.Failure {
	switch {
	case len(r.Key)+len(r.Value) > recordbatch.MaxRecordBytes || string(r.Value) == recordbatch.TooLarge:
		return failRecordTooLarge
	case string(r.Value) == recordbatch.BeyondLimit:
		return failRecordBeyondLimit
	}
	return nil
}
