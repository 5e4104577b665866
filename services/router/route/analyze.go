package route

import (
	"context"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// Analysis is everything that the routes make of one record. A control message has no rows.
type Analysis struct {
	// Invalid is set if the record cannot be read.
	Invalid *flowv1.DeadLetter
	// Rows holds, for each row, the verdicts of all routes in the file's order.
	Rows [][]Verdict
	// Outputs holds the record's writes in order, without its dead letters.
	Outputs []AnalyzedOutput
}

// AnalyzedOutput is a write, with the route that made it and the index of its row in the record.
type AnalyzedOutput struct {
	Row   int
	Route string
	Write *publisherv1.DirectWrite
}

// Verdict is what one route made of one row.
type Verdict struct {
	Route string
	// Unless is the route's unless setting, and Sinks lists the sinks that the route writes to.
	Unless, Sinks []string
	// Takes says that the route takes the row. It is also true if an output failed, or if first_seen had seen the key.
	Takes bool
	// Filtered says that the route does not read the row's table or operation. KeptOutByUnless says that unless kept the row out.
	Filtered, KeptOutByUnless bool
	// Why names the setting that kept the row out, and says how.
	Why string
	// Failure is set if the row is a dead letter of the route.
	Failure *flowv1.DeadLetter
}

// Analyze routes one record, and returns each write and each decision. The replay of dead letters uses the result to choose its writes.
func (p *Plan) Analyze(ctx context.Context, record Record, state State) (a Analysis, err error) {
	s := p.newTracingSplitter()
	err = s.RouteRecords(ctx, []Record{record}, state, func(_ int, w Write) {
		if letter := w.Destination.GetDeadLetter(); letter == nil {
			a.Outputs = append(a.Outputs, AnalyzedOutput{Row: s.trace.rowOfWrite[len(a.Outputs)], Route: w.Destination.Route, Write: w.Direct()})
		} else if w.Destination.Route == "" {
			a.Invalid = letter
		}
	})
	blank := make([]Verdict, len(p.routes))
	for i, r := range p.routes {
		blank[i] = Verdict{Route: r.Name, Unless: r.Unless, Sinks: r.sinkNames()}
	}
	for _, row := range s.trace.rows {
		verdicts := slices.Clone(blank)
		for i, explained := range row.Routes {
			verdicts[i].fillFrom(explained)
		}
		a.Rows = append(a.Rows, verdicts)
	}
	return a, err
}

func (v *Verdict) fillFrom(e *routerv1.RouteExplanation) {
	switch {
	case e.Verdict == routerv1.Verdict_VERDICT_DEAD_LETTER:
		v.Failure, v.Takes = &flowv1.DeadLetter{Reason: e.Reason, Detail: e.Detail}, !IsConditionFailure(e.Reason, e.Detail)
	case e.Verdict == routerv1.Verdict_VERDICT_TAKEN, e.Reason == "first_seen":
		v.Takes = true
	default:
		v.KeptOutByUnless, v.Filtered, v.Why = e.Reason == skippedByUnless, e.Reason != skippedByUnless && e.Reason != skippedByWhen, e.Reason+": "+e.Detail
	}
}
