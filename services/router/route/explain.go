package route

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/wire"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// trace records why a Splitter did what it did with one record. A nil one records nothing.
type trace struct {
	control string
	rows    []*routerv1.RowExplanation
	// rowOf has, for each write but the dead letters, the index of its row.
	rowOf []int
}

// Explain sends one record down the same path as any batch, and reports each
// decision. It makes claims through state, which should therefore only pretend.
func (p *Plan) Explain(ctx context.Context, topic string, key, value []byte, state State) (*routerv1.ExplainResponse, error) {
	s := p.NewSplitter(&Stats{})
	s.trace = &trace{}
	response := &routerv1.ExplainResponse{Topic: topic}
	names, i := p.Names(), 0
	err := s.RouteRecords(ctx, []Record{{RecordID: RecordID{Source: mark.Partition{Topic: topic}}, Key: key, Value: value}}, state, func(_ int, w Write) {
		if letter := w.Destination.GetDeadLetter(); letter == nil {
			route := s.trace.rows[s.trace.rowOf[i]].Routes[slices.Index(names, w.Destination.Route)]
			route.Outputs = append(route.Outputs, w.Output())
		} else if w.Destination.Route == "" {
			response.Invalid = letter.Detail
		}
		i++
	})
	if err != nil {
		return nil, err
	}
	response.Format, response.Control, response.Rows = p.cfg.SourceOf(topic).Format, s.trace.control, s.trace.rows
	return response, nil
}

func (t *trace) restart() {
	if t != nil {
		*t = trace{}
	}
}

func (t *trace) noteControl(kind string) {
	if t != nil {
		t.control = kind
	}
}

func (t *trace) noteChange(s *Splitter, targets []target) {
	for len(t.rowOf) < len(s.out.targets) {
		t.rowOf = append(t.rowOf, len(t.rows))
	}
	row := &routerv1.RowExplanation{Database: s.table.database, Schema: s.table.schema, Table: s.table.name, Op: s.change.Op.String()}
	for _, r := range s.plan.routes {
		row.Routes = append(row.Routes, s.explainRoute(r, targets))
	}
	t.rows = append(t.rows, row)
}

func (s *Splitter) explainRoute(r *route, targets []target) *routerv1.RouteExplanation {
	e := &routerv1.RouteExplanation{Route: r.Name, Verdict: routerv1.Verdict_VERDICT_SKIPPED}
	i := slices.IndexFunc(targets, func(to target) bool { return to.route == r })
	if i < 0 {
		e.Reason, e.Detail = s.explainFilter(r)
		return e
	}
	v := s.now.verdicts[i]
	switch e.Reason = v.skip; {
	case v.failure != nil:
		e.Verdict, e.Reason, e.Detail = routerv1.Verdict_VERDICT_DEAD_LETTER, v.failure.reason, v.failure.detail
	case v.waitsFor != nil:
		e.Reason, e.Detail = skipUnless, fmt.Sprintf("the condition of route %q failed, so the row waits in that route's dead letter", v.waitsFor.Name)
	case v.repeat:
		e.Reason, e.Detail = "first_seen", "another record was the first with this key that day"
	case v.taken:
		e.Verdict = routerv1.Verdict_VERDICT_TAKEN
	case v.skip == skipSet:
		e.Detail = fmt.Sprintf("%q is not in the set %s; to add it, run: shunt tables add %[2]s %s", s.table.name, ShellQuote(r.TablesFrom), ShellQuote(s.table.name))
	case v.skip == skipWhen:
		e.Detail = r.When + " is not true"
	default:
		taker := slices.IndexFunc(targets[i].unless, func(other int) bool { return s.now.verdicts[other].taken })
		e.Detail = fmt.Sprintf("route %q took it", targets[targets[i].unless[taker]].route.Name)
	}
	return e
}

func (s *Splitter) explainFilter(r *route) (setting, detail string) {
	t := s.table
	notAmong := func(name string, list []string) string {
		return fmt.Sprintf("%q is not among %s", name, strings.Join(list, ", "))
	}
	switch setting = r.excludes(t); {
	case setting == "from":
		return setting, notAmong(t.source.topic, r.From)
	case setting == "databases":
		return setting, notAmong(t.database, r.Databases)
	case setting == "schemas":
		return setting, notAmong(t.schema, r.Schemas)
	case setting == "tables" && t.isMaxwellsOwn():
		return setting, "Maxwell's own table goes only to a route that names it"
	case setting == "tables":
		return setting, notAmong(t.name, r.Tables)
	case !slices.Contains(t.routes, r):
		return skipSet, "a plain JSON event has no table"
	}
	return "ops", notAmong(s.change.Op.String(), r.Ops)
}

// Write is one entry of a batch of writes. It points into the batch.
type Write struct {
	Destination *flowv1.Destination
	Range       *flowv1.Range
	Offset      int64
	// Timestamp is the source record's, as wire.Timestamp gives it.
	Timestamp int64
	// parts is at the write's key.
	parts wire.Cursor
}

// Unpack yields the writes of a batch that a Splitter made, with their indexes.
func Unpack(writes *flowv1.Writes, data []byte) iter.Seq2[int, Write] {
	return func(yield func(int, Write) bool) {
		parts, i := wire.Cursor{Data: data, Lengths: writes.Lengths}, 0
		for _, r := range writes.Ranges {
			for range r.Count {
				to := writes.Destinations[writes.Targets[i]]
				if !yield(i, Write{to, r, writes.Offsets[i], wire.Timestamp(writes, i), parts}) {
					return
				}
				for range 2 + len(to.GetKafka().GetHeaderNames()) {
					parts.Next()
				}
				i++
			}
		}
	}
}

// Output copies a write as text.
func (w Write) Output() *routerv1.Output {
	out := &routerv1.Output{Key: textOf(w.parts.Next()), Value: textOf(w.parts.Next())}
	if store := sinks.StoreOf(w.Destination); store != nil {
		out.Sink = store.Name()
		store.FillOutput(out, w.Destination)
	}
	if to := w.Destination.GetKafka(); to != nil {
		out.Sink, out.Topic, out.Headers = SinkKafka, to.Topic, map[string]string{}
		for _, h := range to.Headers {
			out.Headers[h.Name] = string(h.Value)
		}
		for _, name := range to.HeaderNames {
			if value := w.parts.Next(); value != nil {
				out.Headers[name] = string(value)
			}
		}
	}
	return out
}

func textOf(part []byte) *string {
	if part == nil {
		return nil
	}
	return new(string(part))
}
