package route

import (
	"context"
	"fmt"
	"slices"
	"strings"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Explain routes one record with the same code as a pipeline, and reports each decision.
// Routing makes claims through state, so the caller should pass a State that does not write to Redis.
func (p *Plan) Explain(ctx context.Context, topic string, key, value []byte, state State) (*routerv1.ExplainResponse, error) {
	s := p.newTracingSplitter()
	response := &routerv1.ExplainResponse{Topic: topic}
	names, i := p.Names(), 0
	err := s.RouteRecords(ctx, []Record{{Source: mark.Partition{Topic: topic}, Key: key, Value: value}}, state, func(_ int, w Write) {
		if letter := w.Destination.GetDeadLetter(); letter == nil {
			route := s.trace.rows[s.trace.rowOfWrite[i]].Routes[slices.Index(names, w.Destination.Route)]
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

// trace records a Splitter's decisions about one record. reset and addControl accept a nil trace.
type trace struct {
	// control is the kind of a control message.
	control string
	rows    []*routerv1.RowExplanation
	// rowOfWrite has the index of each write's row. It lacks the dead letters, which follow all other writes.
	rowOfWrite []int
}

func (p *Plan) newTracingSplitter() *Splitter {
	s := p.NewSplitter(&Stats{})
	s.trace = &trace{}
	return s
}

func (t *trace) reset() {
	if t != nil {
		*t = trace{}
	}
}

func (t *trace) addControl(kind string) {
	if t != nil {
		t.control = kind
	}
}

// addRow records the decisions about a row. writeCount is the number of the record's writes so far.
func (t *trace) addRow(p *Plan, row *changedRow, routes []boundRoute, decisions []decision, writeCount int) {
	for len(t.rowOfWrite) < writeCount {
		t.rowOfWrite = append(t.rowOfWrite, len(t.rows))
	}
	explained := &routerv1.RowExplanation{Database: row.table.database, Schema: row.table.schema, Table: row.table.name, Op: row.change.Op.String()}
	for _, r := range p.routes {
		explained.Routes = append(explained.Routes, explainRoute(r, row, routes, decisions))
	}
	t.rows = append(t.rows, explained)
}

func explainRoute(r *route, row *changedRow, routes []boundRoute, decisions []decision) *routerv1.RouteExplanation {
	e := &routerv1.RouteExplanation{Route: r.Name, Verdict: routerv1.Verdict_VERDICT_SKIPPED}
	i := slices.IndexFunc(routes, func(bound boundRoute) bool { return bound.route == r })
	if i < 0 {
		e.Reason, e.Detail = explainFilter(r, row)
		return e
	}
	d := decisions[i]
	switch e.Reason = d.skippedBy; {
	case d.failure != nil:
		e.Verdict, e.Reason, e.Detail = routerv1.Verdict_VERDICT_DEAD_LETTER, d.failure.Reason, d.failure.Detail
	case d.blockedBy != nil:
		e.Reason, e.Detail = skippedByUnless, fmt.Sprintf("the condition of route %q failed, so the row waits in that route's dead letter", d.blockedBy.Name)
	case d.repeat:
		e.Reason, e.Detail = "first_seen", "another record was the first with this key that day"
	case d.taken:
		e.Verdict = routerv1.Verdict_VERDICT_TAKEN
	case d.skippedBy == skippedByTableSet:
		e.Detail = fmt.Sprintf("%q is not in the set %s; to add it, run: shunt tables add %[2]s %s", row.table.name, ShellQuote(r.TablesFrom), ShellQuote(row.table.name))
	case d.skippedBy == skippedByWhen:
		e.Detail = r.When + " is not true"
	default:
		unless := routes[i].unless
		taker := unless[slices.IndexFunc(unless, func(other int) bool { return decisions[other].taken })]
		e.Detail = fmt.Sprintf("route %q took it", routes[taker].route.Name)
	}
	return e
}

// explainFilter says why a route is not among the bound routes of a row.
func explainFilter(r *route, row *changedRow) (setting, detail string) {
	t := row.table
	notAmong := func(name string, list []string) string {
		return fmt.Sprintf("%q is not among %s", name, strings.Join(list, ", "))
	}
	switch setting = r.excludingSetting(t); {
	case setting == "from":
		return setting, notAmong(t.source.topic, r.From)
	case setting == "databases":
		return setting, notAmong(t.database, r.Databases)
	case setting == "schemas":
		return setting, notAmong(t.schema, r.Schemas)
	case setting == "tables" && t.isBootstrapTable():
		return setting, "Maxwell's own table goes only to a route that names it"
	case setting == "tables":
		return setting, notAmong(t.name, r.Tables)
	case !slices.Contains(t.routes, r):
		return skippedByTableSet, "a plain JSON event has no table"
	}
	return "ops", notAmong(row.change.Op.String(), r.Ops)
}
