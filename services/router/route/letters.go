package route

import (
	"fmt"
	"regexp"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// The reasons that other parts of the router use. Package failure lists all reasons.
const (
	ReasonExpressionFailed = failure.ExpressionFailed
	ReasonOutputLimit      = failure.OutputLimit
	ReasonRecordTooLarge   = failure.RecordTooLarge
)

// letter is a dead letter without its record. Equal letters share one destination within a batch.
type letter struct {
	// route is empty for a record that could not be read.
	topic, route string
	failure.Failure
	// rows lists the failed rows. It is empty for a record with one row.
	rows        deadletter.List
	omitsRecord bool
}

// failedRoute is a route that has failed for some rows of a record. It becomes one dead letter.
type failedRoute struct {
	route *route
	// first is the failure of the first row in rows.
	first *failure.Failure
	rows  []int
	// unreadableText says that a mask or drop could not be applied to one of the rows.
	unreadableText bool
}

// addFailedRow returns failed with the failure of one more row.
func addFailedRow(failed []failedRoute, r *route, f *failure.Failure, row int) []failedRoute {
	i := slices.IndexFunc(failed, func(other failedRoute) bool { return other.route == r })
	if i < 0 {
		i, failed = len(failed), append(failed, failedRoute{route: r, first: f})
	}
	failed[i].rows = append(failed[i].rows, row)
	failed[i].unreadableText = failed[i].unreadableText || f.Reason == failure.InvalidJSONText
	return failed
}

// addDeadLetters adds one dead letter for each route that has failed on a record with rowCount rows.
func (s *Splitter) addDeadLetters(failed []failedRoute, t *table, record sourceRecord, rowCount int) {
	// Unreadable text may hold a member that one route must hide, so no route's letter may carry the record.
	hideRecord := t.hasMasks() || slices.ContainsFunc(failed, func(f failedRoute) bool { return f.unreadableText })
	for _, f := range failed {
		l := letter{route: f.route.Name, Failure: *f.first}
		if rowCount > 1 {
			l.Detail = fmt.Sprintf("%d of the message's %d rows failed, first row %d: %s", len(f.rows), rowCount, f.rows[0]+1, l.Detail)
			l.rows = deadletter.ListOf(f.rows)
		}
		s.addDeadLetter(l, t.source, record, hideRecord)
	}
}

// addDeadLetter adds a letter with its record. It leaves the record out if hideRecord is set, or if
// the record would pass maxRecordOutput. The letter's topic, partition and offset still identify the record.
func (s *Splitter) addDeadLetter(l letter, src *source, record sourceRecord, hideRecord bool) {
	if hideRecord {
		l.Detail += " (the record is left out, as it may hold masked or dropped columns)"
	}
	key, value := record.Key, record.Value
	if l.omitsRecord = hideRecord || s.out.recordSize()+len(key)+len(value) > maxRecordOutput; l.omitsRecord {
		key, value = nil, nil
	}
	s.writeLetter(l, src, key, value)
}

func (s *Splitter) writeLetter(l letter, src *source, key, value []byte) {
	l.topic = src.topic
	to := s.pass.letters[l]
	if to == nil {
		message := &flowv1.DeadLetter{Reason: l.Reason, Detail: l.Detail, Rows: string(l.rows), Sinks: s.plan.sinksLackingOutputs(l, src)}
		to = &destination{
			counter: s.counterOf(countKey{kind: deadCount, route: l.route, name: l.Reason}),
			message: &flowv1.Destination{Route: l.route, Masked: l.omitsRecord, Sink: &flowv1.Destination_DeadLetter{DeadLetter: message}},
		}
		s.pass.letters[l] = to
	}
	s.out.addWrite(to, key, value)
}

// sinksLackingOutputs lists the sinks that may lack outputs because of a dead letter.
func (p *Plan) sinksLackingOutputs(l letter, src *source) (sinkNames []string) {
	routeNames := []string{l.route}
	// A failed condition also keeps the row from the routes that name this route in unless. A letter
	// for a record with several rows gives only the first failure, and a later one may be such a condition.
	if IsConditionFailure(l.Reason, l.Detail) || l.rows != "" {
		routeNames = append(routeNames, p.HeldBackBy(l.route)...)
	}
	for _, r := range p.routes {
		if slices.Contains(routeNames, r.Name) || l.route == "" && r.reads(src) {
			sinkNames = append(sinkNames, r.sinkNames()...)
		}
	}
	slices.Sort(sinkNames)
	return slices.Compact(sinkNames)
}

// conditionDetail matches the detail of a failed when, for a record with one row or with several.
var conditionDetail = regexp.MustCompile(`^(\d+ of the message's \d+ rows failed, first row \d+: )?when: `)

// IsConditionFailure says whether a dead letter's reason and detail describe a when that could not be evaluated.
func IsConditionFailure(reason, detail string) bool {
	return (reason == failure.ExpressionFailed || reason == failure.UnavailableValue) && conditionDetail.MatchString(detail)
}
