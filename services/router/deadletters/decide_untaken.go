package deadletters

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// keepOpenForUntakenRows keeps the letter open if the current routes do not take some of the letter's rows.
func (a *attempt) keepOpenForUntakenRows(scope letterScope, rowScopes []rowScope, analysis route.Analysis) {
	var delivered, untaken []int
	for row, s := range rowScopes {
		if s.delivered {
			delivered = append(delivered, row)
		} else if s.routes != nil {
			untaken = append(untaken, row)
		}
	}
	switch {
	case len(analysis.Rows) == 0 && scope.Route == "": // A control message has nothing to deliver.
	case len(delivered)+len(untaken) == 0:
		a.failure = &flowv1.DeadLetter{Reason: reasonNotTaken, Detail: "as the source is read now, the record does not hold the letter's rows, so no route would take them"}
	case len(untaken) == 0:
	case len(delivered) > 0 && (scope.Route == "" || scope.Sink != ""): // A letter for a whole record or for a sink also covers rows that no route ever took.
	default:
		a.failure, a.partialRows = notTakenFailure(scope, untaken, analysis.Rows), deadletter.ListOf(delivered)
		if _, known := a.partialRows.Set(); !known { // The list is too long for a note to record, so no row may be delivered.
			*a = attempt{failure: a.failure}
		}
	}
}

// notTakenFailure returns the failure for the untaken rows. It says why the letter's route
// leaves the rows out, and which routes would take them.
func notTakenFailure(scope letterScope, untaken []int, rows [][]route.Verdict) *flowv1.DeadLetter {
	subject, pronoun := "the record", "it"
	if len(rows) > 1 {
		subject, pronoun = fmt.Sprintf("%d of the message's %d rows, first row %d", len(untaken), len(rows), untaken[0]+1), "them"
	}
	instead := fmt.Sprintf("%s would take %s now", describeTakingRoutes(scope, untaken, rows), pronoun)
	reason, detail := reasonNotTaken, ""
	switch v := verdictOf(rows[untaken[0]], scope.Route); {
	case scope.Route == "":
		detail = "the record can be read, but " + instead
	case v.Route == "":
		reason, detail = reasonUnknownRoute, fmt.Sprintf("no route is named %.100q any more; %s", scope.Route, instead)
	case v.Takes:
		detail = fmt.Sprintf("route %q no longer writes to %s; %s", scope.Route, cmp.Or(scope.Sink, strings.Join(scope.OnlySinks, " or ")), instead)
	default:
		detail = fmt.Sprintf("route %q no longer takes %s (%.150s); %s", scope.Route, subject, v.Why, instead)
	}
	return &flowv1.DeadLetter{Reason: reason, Detail: detail}
}

// describeTakingRoutes names the other routes that take any of the untaken rows. For a letter
// without a route, it names only routes that write to a sink that the letter stands for.
func describeTakingRoutes(scope letterScope, untaken []int, rows [][]route.Verdict) string {
	var names []string
	for i, v := range rows[untaken[0]] {
		takes := slices.ContainsFunc(untaken, func(row int) bool { return rows[row][i].Takes })
		if takes && v.Route != scope.Route && (scope.Route != "" || slices.ContainsFunc(v.Sinks, scope.includesSink)) {
			names = append(names, fmt.Sprintf("%q", v.Route))
		}
	}
	switch len(names) {
	case 0:
		return "no route"
	case 1:
		return "route " + names[0]
	}
	return "routes " + strings.Join(names, ", ")
}
