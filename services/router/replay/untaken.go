package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// leaveUntaken keeps the letter open if today's routes make nothing of some of its rows.
func (a *Attempt) leaveUntaken(own scope, scopes []rowScope, record route.Analysis) {
	var settled, untaken []int
	for row, s := range scopes {
		if s.settled {
			settled = append(settled, row)
		} else if s.routes != nil {
			untaken = append(untaken, row)
		}
	}
	switch {
	case len(record.Rows) == 0 && own.Route == "": // A control message has nothing to deliver.
	case len(settled)+len(untaken) == 0:
		a.Failure = &flowv1.DeadLetter{Reason: ReasonNotTaken, Detail: "as the source is read now, the record does not hold the letter's rows, so no route would take them"}
	case len(untaken) == 0:
	case len(settled) > 0 && (own.Route == "" || own.Sink != ""): // Such a letter also has the rows that no route ever wanted.
	default:
		a.Failure, a.Rows = notTaken(own, untaken, record.Rows), deadletter.ListOf(settled)
		if _, known := a.Rows.Set(); !known { // No note could say which rows were delivered.
			*a = Attempt{Failure: a.Failure}
		}
	}
}

// notTaken says why the letter's route leaves some rows out, and which routes would take them.
func notTaken(own scope, untaken []int, rows [][]route.Verdict) *flowv1.DeadLetter {
	what, it := "the record", "it"
	if len(rows) > 1 {
		what, it = fmt.Sprintf("%d of the message's %d rows, first row %d", len(untaken), len(rows), untaken[0]+1), "them"
	}
	instead := fmt.Sprintf("%s would take %s now", takers(own, untaken, rows), it)
	reason, detail := ReasonNotTaken, ""
	switch v := verdictOf(rows[untaken[0]], own.Route); {
	case own.Route == "":
		detail = "the record can be read, but " + instead
	case v.Route == "":
		reason, detail = ReasonUnknownRoute, fmt.Sprintf("no route is named %.100q any more; %s", own.Route, instead)
	case v.Takes:
		detail = fmt.Sprintf("route %q no longer writes to %s; %s", own.Route, cmp.Or(own.Sink, strings.Join(own.OnlySinks, " or ")), instead)
	default:
		detail = fmt.Sprintf("route %q no longer takes %s (%.150s); %s", own.Route, what, v.Why, instead)
	}
	return &flowv1.DeadLetter{Reason: reason, Detail: detail}
}

// takers names the other routes that take any of the rows, for a sink that the letter stands for.
func takers(own scope, untaken []int, rows [][]route.Verdict) string {
	var names []string
	for i, v := range rows[untaken[0]] {
		takes := slices.ContainsFunc(untaken, func(row int) bool { return rows[row][i].Takes })
		if takes && v.Route != own.Route && (own.Route != "" || slices.ContainsFunc(v.Sinks, own.wants)) {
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
