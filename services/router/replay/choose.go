// Package replay decides what the replay of a dead letter writes: only what the
// letter left undelivered, and nothing over a later change. It does no I/O.
package replay

import (
	"fmt"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// The reasons for which only a replay fails.
const (
	ReasonSourceGone       = "SOURCE_GONE"
	ReasonUnknownSource    = "UNKNOWN_SOURCE"
	ReasonUnknownRoute     = "UNKNOWN_ROUTE"
	ReasonNotTaken         = "NOT_TAKEN"
	ReasonAmbiguous        = "AMBIGUOUS"
	ReasonPartlySuperseded = "PARTLY_SUPERSEDED"
)

// Attempt is what a letter's replay would write, or why it can't.
type Attempt struct {
	// Failure is why the letter stays open.
	Failure *flowv1.DeadLetter
	// Rows is set if the attempt delivers only these of the letter's rows. Failure is then about the others.
	Rows   deadletter.List
	writes []*write
	owed   []owed
}

type write struct {
	*publisherv1.DirectWrite
	superseded bool
}

// Fail returns an attempt that writes nothing.
func Fail(reason, format string, args ...any) *Attempt {
	return &Attempt{Failure: &flowv1.DeadLetter{Reason: reason, Detail: fmt.Sprintf(format, args...)}}
}

// Items returns what is to be written, and how much was left out for a later change.
func (a *Attempt) Items() (items []*publisherv1.DirectWrite, superseded int) {
	for _, w := range a.writes {
		if !w.superseded {
			items = append(items, w.DirectWrite)
		}
	}
	return items, len(a.writes) - len(items)
}

// Choose picks, among all that today's routes make of a letter's record, what the letter stands for.
func Choose(l Letter, record route.Analysis) *Attempt {
	if record.Invalid != nil {
		return &Attempt{Failure: record.Invalid}
	}
	own := scopeOf(l.Letter)
	scopes := l.rowScopes(own, record.Rows)
	for row, verdicts := range record.Rows {
		switch v, found := obstacle(scopes[row], verdicts); {
		case found && (l.Route == "" || l.Route == v.Route):
			return &Attempt{Failure: v.Failure}
		case found:
			return Fail(v.Failure.Reason, "route %q: %s", v.Route, v.Failure.Detail)
		}
	}
	outputs, outputsKnown := l.Outputs.Set()
	a, kafkaOutputs := &Attempt{}, 0
	stored := map[place][]*write{}
	for _, part := range record.Outputs {
		sink, lacking := mark.SinkOf(part.Write.Destination), scopes[part.Row].routes[part.Route]
		chosen := lacking != notMissing && own.wants(sink)
		// The removal of a key settles a row too, though the route does not take the row.
		scopes[part.Row].settled = scopes[part.Row].settled || chosen
		if chosen && sink == mark.Kafka && (lacking == maybeMissing || !outputsKnown) {
			return Fail(ReasonAmbiguous, "Kafka may have some of the outputs of route %q already, and the letter does not list which", part.Route)
		}
		if chosen && l.Outputs != "" {
			chosen = outputs.Has(kafkaOutputs)
			kafkaOutputs++
		}
		at, overwrites := placeOf(part.Write.Destination, part.Write.Key)
		w := &write{DirectWrite: part.Write}
		if chosen {
			a.writes = append(a.writes, w)
		}
		switch {
		case overwrites && chosen:
			stored[at] = append(stored[at], w)
		case overwrites: // A later row or route of the same record has the key.
			for _, earlier := range stored[at] {
				earlier.superseded = true
			}
		}
	}
	a.leaveUntaken(own, scopes, record)
	if a.Failure == nil && kafkaOutputs != l.OutputCount {
		return Fail(ReasonAmbiguous, "Kafka took some of the route's %d outputs, and the route now makes %d, so it is not known which are missing", l.OutputCount, kafkaOutputs)
	}
	return a
}

// obstacle returns the verdict of a route whose failure keeps a row from a route that lacks the row.
func obstacle(row rowScope, verdicts []route.Verdict) (route.Verdict, bool) {
	// undecided holds the failed `when` that each route waits for, its own or that of a route that it yields to.
	undecided := map[string]route.Verdict{}
	for _, v := range verdicts {
		cause := v
		for _, name := range v.Unless {
			if earlier, found := undecided[name]; found && v.KeptOutByUnless {
				cause = earlier
			}
		}
		switch {
		case cause.Failure == nil:
		case row.routes[v.Route] != notMissing, row.delegated[v.Route]:
			return cause, true
		case !cause.Takes:
			undecided[v.Route] = cause
		}
	}
	return route.Verdict{}, false
}
