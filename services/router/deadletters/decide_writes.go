package deadletters

import (
	"fmt"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// These reasons of failure occur only in a replay.
const (
	reasonSourceGone       = "SOURCE_GONE"
	reasonUnknownSource    = "UNKNOWN_SOURCE"
	reasonUnknownRoute     = "UNKNOWN_ROUTE"
	reasonNotTaken         = "NOT_TAKEN"
	reasonAmbiguous        = "AMBIGUOUS"
	reasonPartlySuperseded = "PARTLY_SUPERSEDED"
)

// attempt is what the replay of one letter would write, or why it cannot write.
type attempt struct {
	// failure is why the letter stays open. It is nil if the replay closes the letter.
	failure *flowv1.DeadLetter
	// partialRows is set if the attempt delivers only these rows of the letter. failure is then about the other rows.
	partialRows deadletter.List
	writes      []*write
	// partlySuperseded has the writes that a later change has replaced except for a column.
	partlySuperseded []partlySupersededWrite
}

// write is one write of an attempt.
type write struct {
	*publisherv1.DirectWrite
	// superseded says that a later change has the same key, so the write is left out.
	superseded bool
}

// failedAttempt returns an attempt that writes nothing.
func failedAttempt(reason, format string, args ...any) *attempt {
	return &attempt{failure: &flowv1.DeadLetter{Reason: reason, Detail: fmt.Sprintf(format, args...)}}
}

// remainingWrites returns the writes to make, and how many writes are left out because they are superseded.
func (a *attempt) remainingWrites() (writes []*publisherv1.DirectWrite, superseded int) {
	for _, w := range a.writes {
		if !w.superseded {
			writes = append(writes, w.DirectWrite)
		}
	}
	return writes, len(a.writes) - len(writes)
}

// chooseWrites takes all outputs that the current routes make of a letter's
// record, and chooses the outputs that the letter left undelivered.
func chooseWrites(l letterContext, analysis route.Analysis) *attempt {
	if analysis.Invalid != nil {
		return &attempt{failure: analysis.Invalid}
	}
	scope := scopeOf(l.Letter)
	rowScopes := l.rowScopes(scope, analysis.Rows)
	for row, verdicts := range analysis.Rows {
		switch v, found := blockingFailure(rowScopes[row], verdicts); {
		case found && (l.Route == "" || l.Route == v.Route):
			return &attempt{failure: v.Failure}
		case found:
			return failedAttempt(v.Failure.Reason, "route %q: %s", v.Route, v.Failure.Detail)
		}
	}
	refusedOutputs, outputsKnown := l.Outputs.Set()
	a, kafkaOutputs := &attempt{}, 0
	chosenByKey := map[storeKey][]*write{}
	for _, output := range analysis.Outputs {
		sink, status := mark.SinkOf(output.Write.Destination), rowScopes[output.Row].routes[output.Route]
		chosen := status != notMissing && scope.includesSink(sink)
		// The removal of a key also counts as delivering the row, although the route does not take the row.
		rowScopes[output.Row].delivered = rowScopes[output.Row].delivered || chosen
		if chosen && sink == mark.Kafka && (status == maybeMissing || !outputsKnown) {
			return failedAttempt(reasonAmbiguous, "Kafka may have some of the outputs of route %q already, and the letter does not list which", output.Route)
		}
		if chosen && l.Outputs != "" {
			chosen = refusedOutputs.Has(kafkaOutputs)
			kafkaOutputs++
		}
		key, overwrites := storeKeyOf(output.Write.Destination, output.Write.Key)
		w := &write{DirectWrite: output.Write}
		if chosen {
			a.writes = append(a.writes, w)
		}
		switch {
		case overwrites && chosen:
			chosenByKey[key] = append(chosenByKey[key], w)
		case overwrites: // A later row or route of the same record writes this key, and that write is not part of the replay.
			for _, earlier := range chosenByKey[key] {
				earlier.superseded = true
			}
		}
	}
	a.keepOpenForUntakenRows(scope, rowScopes, analysis)
	if a.failure == nil && kafkaOutputs != l.OutputCount {
		return failedAttempt(reasonAmbiguous, "Kafka took some of the route's %d outputs, and the route now makes %d, so it is not known which are missing", l.OutputCount, kafkaOutputs)
	}
	return a
}

// blockingFailure finds a failure that still keeps a row from a route that is missing the row.
// It returns the verdict of the route that failed, which may be another route.
func blockingFailure(row rowScope, verdicts []route.Verdict) (route.Verdict, bool) {
	// undecided has the routes for which it is unknown whether they take the row, with the verdict that
	// is the cause. A `when` has failed, either in the route itself or in a route that its `unless` names.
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
