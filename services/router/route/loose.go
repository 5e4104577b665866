package route

import (
	"bytes"
	"context"
	"regexp"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// Record is a source record that comes outside a pipeline's stream.
type Record struct {
	RecordID
	// Timestamp is in milliseconds. 0 stands for the present.
	Timestamp  int64
	Key, Value []byte
}

// RouteRecords routes records as one batch. It calls take with each write and its record's index. A write is good only during the call.
func (s *Splitter) RouteRecords(ctx context.Context, records []Record, state State, take func(record int, w Write)) error {
	batch := &Input{}
	for _, r := range records {
		batch.Ranges = append(batch.Ranges, &flowv1.Range{Topic: r.Source.Topic, Partition: r.Source.Number, From: r.Offset})
		batch.Add(InputRecord{Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value})
	}
	first := 0 // Each record has a range of its own.
	return s.Split(ctx, batch, state, func(p Batch) error {
		defer wire.Release(p.Data)
		i := 0
		for _, w := range Unpack(p.Writes, p.Data) {
			for p.Ranges[i] != w.Range {
				i++
			}
			take(first+i, w)
		}
		first += len(p.Ranges)
		return nil
	})
}

// Key returns the write's key, which points into the batch.
func (w Write) Key() []byte { return w.parts.Next() }

// Direct copies a write, so that it stands alone.
func (w Write) Direct() *publisherv1.DirectWrite {
	item := &publisherv1.DirectWrite{Destination: w.Destination, Partition: w.Range.Partition, Timestamp: w.Timestamp, Key: bytes.Clone(w.parts.Next()), Value: bytes.Clone(w.parts.Next())}
	if to := w.Destination.GetKafka(); len(to.GetHeaderNames()) > 0 {
		own := &flowv1.KafkaDestination{Topic: to.Topic, Headers: slices.Clone(to.Headers), Partitions: to.Partitions, Replicas: to.Replicas}
		for _, name := range to.HeaderNames {
			if value := w.parts.Next(); value != nil {
				own.Headers = append(own.Headers, &flowv1.Header{Name: name, Value: bytes.Clone(value)})
			}
		}
		item.Destination = &flowv1.Destination{Route: w.Destination.Route, Sink: &flowv1.Destination_Kafka{Kafka: own}}
	}
	return item
}

// Analysis is all that the routes make of one record. A control message has no rows.
type Analysis struct {
	// Invalid is set if the record cannot be read.
	Invalid *flowv1.DeadLetter
	// Rows holds, for each row, the verdicts of all routes in the file's order.
	Rows [][]Verdict
	// Outputs are the outputs, in order.
	Outputs []AnalyzedOutput
}

// AnalyzedOutput is an output, with the route and the row of its record that it came from.
type AnalyzedOutput struct {
	Row   int
	Route string
	Write *publisherv1.DirectWrite
}

// Verdict is what one route made of one row.
type Verdict struct {
	Route         string
	Unless, Sinks []string
	// Takes is also true if an output failed, or if first_seen had seen the key.
	Takes bool
	// Filtered says that the route does not read the row's table or operation, and Yields that `unless` kept the row out.
	Filtered, KeptOutByUnless bool
	// Why names the setting that kept the row out, and says how.
	Why     string
	Failure *flowv1.DeadLetter
}

// Analyze routes one record.
func (p *Plan) Analyze(ctx context.Context, record Record, state State) (d Analysis, err error) {
	s := p.NewSplitter(&Stats{})
	s.trace = &trace{}
	err = s.RouteRecords(ctx, []Record{record}, state, func(_ int, w Write) {
		if letter := w.Destination.GetDeadLetter(); letter == nil {
			d.Outputs = append(d.Outputs, AnalyzedOutput{Row: s.trace.rowOf[len(d.Outputs)], Route: w.Destination.Route, Write: w.Direct()})
		} else if w.Destination.Route == "" {
			d.Invalid = letter
		}
	})
	routes := make([]Verdict, len(p.routes))
	for i, r := range p.routes {
		routes[i] = Verdict{Route: r.Name, Unless: r.Unless, Sinks: r.sinks()}
	}
	for _, row := range s.trace.rows {
		verdicts := slices.Clone(routes)
		for i, explained := range row.Routes {
			verdicts[i].fill(explained)
		}
		d.Rows = append(d.Rows, verdicts)
	}
	return d, err
}

func (v *Verdict) fill(e *routerv1.RouteExplanation) {
	switch {
	case e.Verdict == routerv1.Verdict_VERDICT_DEAD_LETTER:
		v.Failure, v.Takes = &flowv1.DeadLetter{Reason: e.Reason, Detail: e.Detail}, !IsConditionFailure(e.Reason, e.Detail)
	case e.Verdict == routerv1.Verdict_VERDICT_TAKEN, e.Reason == "first_seen":
		v.Takes = true
	default:
		v.KeptOutByUnless, v.Filtered, v.Why = e.Reason == skipUnless, e.Reason != skipUnless && e.Reason != skipWhen, e.Reason+": "+e.Detail
	}
}

// conditionDetail matches the detail of a failed `when`, for a message of one row or of several.
var conditionDetail = regexp.MustCompile(`^(\d+ of the message's \d+ rows failed, first row \d+: )?when: `)

// IsConditionFailure says whether a dead letter's reason and detail are those of a `when` that could not be evaluated.
func IsConditionFailure(reason, detail string) bool {
	return (reason == ReasonExpressionFailed || reason == ReasonUnavailableValue) && conditionDetail.MatchString(detail)
}

// HeldBackBy lists the routes that name a route in `unless`, directly or through a chain.
func (p *Plan) HeldBackBy(to string) (names []string) {
	for _, r := range p.routes {
		if slices.ContainsFunc(r.Unless, func(name string) bool { return name == to || slices.Contains(names, name) }) {
			names = append(names, r.Name)
		}
	}
	return names
}
