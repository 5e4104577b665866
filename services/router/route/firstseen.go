package route

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/expr"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/template"
)

const (
	// defaultKeep is how long a day's keys are remembered after the day.
	defaultKeep = 48 * time.Hour
	// These limits catch a time in the wrong unit. Read as milliseconds, a time
	// in seconds lies before earliestMillis, and a time in microseconds lies far in the future.
	earliestMillis   = 946_684_800_000 // 2000-01-01
	maxAheadOfRecord = 24 * time.Hour
)

var (
	failNoTime       = failure.Newf(failure.BadTime, "first_seen.time is absent, or not a whole number of milliseconds since 1970")
	failTimeTooEarly = failure.Newf(failure.BadTime, "first_seen.time lies before the year 2000; it must be in milliseconds")
	failTimeInFuture = failure.Newf(failure.BadTime, "first_seen.time lies more than a day after the record's Kafka timestamp")
	failDayForgotten = failure.Newf(failure.TooLate, "first_seen no longer remembers the record's day, so it cannot tell whether the key is new; see first_seen.keep")
)

// firstSeen is a route's first_seen, compiled. It lets through only the first record with each key on each calendar day.
type firstSeen struct {
	key  *template.Template
	time *expr.Expr
	zone *time.Location
	keep time.Duration
}

// boundFirstSeen is a firstSeen bound to a table and an operation.
type boundFirstSeen struct {
	key     *template.Template
	repeats *counter
}

func (p *Plan) compileFirstSeen(r *route, at settingPath) (err error) {
	spec, section := r.FirstSeen, at.field("first_seen")
	if spec == nil {
		return nil
	}
	if i := slices.Index(r.Ops, format.Delete.String()); i >= 0 {
		return at.field("ops").index(i).errorf("a route with first_seen takes no deletes")
	}
	r.ops[format.Delete], r.ops[format.Truncate] = false, false
	f := &firstSeen{keep: cmp.Or(spec.Keep, durationpb.New(defaultKeep)).AsDuration()}
	if f.key, err = r.parseTemplate(spec.Key, template.StateKey, section.field("key")); err != nil {
		return err
	}
	if spec.Time == "" {
		return section.field("time").errorf("is required: the record's time in milliseconds, such as row.ts")
	}
	if f.time, err = p.compileExpression(r, spec.Time); err != nil {
		return section.field("time").errorf("%v", err)
	}
	if f.zone, err = expr.Zone(spec.Zone); err != nil {
		return section.field("zone").errorf("%v", err)
	}
	if f.keep < time.Second {
		return section.field("keep").errorf("expected at least 1s")
	}
	r.firstSeen = f
	return nil
}

// claimDay is a FirstSeenDay with what the Splitter needs to use its claims.
type claimDay struct {
	FirstSeenDay
	quotedDate []byte
	// indexOf gives the index of each key in Claims.
	indexOf map[[16]byte]int
	// usedInPass holds, for each claim, the number of the last pass in which the claim let an output through.
	usedInPass []uint64
}

type dayKey struct {
	route *route
	// date is the day as the number YYYYMMDD.
	date int
}

// claimRef points to one claim of a day. The zero value is for a route without first_seen.
type claimRef struct {
	day   *claimDay
	index int
}

// letsThrough says whether the record holds the claim's key. The zero claimRef lets every record through.
func (c claimRef) letsThrough(record RecordID) bool {
	return c.day == nil || !c.day.Forgotten && c.day.Claims[c.index].At == record
}

// firstSeenClaimOf returns the claim for the key and day of a row or item. If the
// input has no such claim yet, it adds one for the row's record.
func (s *Splitter) firstSeenClaimOf(row *routedRow) (claimRef, *failure.Failure) {
	t, f := s.eventTimeOf(row)
	if f != nil {
		return claimRef{}, f
	}
	var problem *template.Problem
	if s.key, problem = s.renderer.Append(s.key[:0], row.bound.firstSeen.key, &row.values); problem != nil {
		return claimRef{}, problem.Failure("first_seen.key")
	}
	// With a hash, each key takes the same space in Redis, and Redis holds no values of rows.
	sum := sha256.Sum256(s.key)
	day, key := s.prefetched.dayOf(row.route, t), [16]byte(sum[:])
	i, known := day.indexOf[key]
	if !known {
		i, day.indexOf[key] = len(day.Claims), len(day.Claims)
		day.Claims, day.usedInPass = append(day.Claims, FirstSeenClaim{key, row.record.id()}), append(day.usedInPass, 0)
	}
	return claimRef{day, i}, nil
}

// eventTimeOf evaluates first_seen.time, and returns the time in the zone of first_seen.
func (s *Splitter) eventTimeOf(row *routedRow) (time.Time, *failure.Failure) {
	token, err := row.route.firstSeen.time.JSON(s.varsOf(&s.currentImage, &row.changedRow), &s.eventTime)
	if err != nil {
		return time.Time{}, failure.Newf(failure.BadTime, "first_seen.time: %v", err)
	}
	// The upper limit comes from the record and not from the clock, so a record that is read again gives the same result.
	switch ms, ok := jsonscan.Int(bytes.Trim(token, `"`)); {
	case !ok:
		return time.Time{}, failNoTime
	case ms < earliestMillis:
		return time.Time{}, failTimeTooEarly
	case ms-maxAheadOfRecord.Milliseconds() > row.record.timestampOrNow():
		return time.Time{}, failTimeInFuture
	default:
		return time.UnixMilli(ms).In(row.route.firstSeen.zone), nil
	}
}

// dayOf returns the route's day that contains t, and adds the day if it is new.
func (p *prefetched) dayOf(r *route, t time.Time) *claimDay {
	year, month, date := t.Date()
	key := dayKey{r, year*10000 + int(month)*100 + date}
	day := p.days[key]
	if day == nil {
		text := t.Format(time.DateOnly)
		day = &claimDay{
			Route: r.Name, Date: text, End: time.Date(year, month, date+1, 0, 0, 0, 0, t.Location()), Keep: r.firstSeen.keep,
			quotedDate: jsonscan.AppendQuoted(nil, text), indexOf: map[[16]byte]int{},
		}
		p.days[key] = day
	}
	return day
}

// claimFirstSeen sends the collected claims to Redis. Afterwards each claim names the record that holds its key.
func (p *prefetched) claimFirstSeen(ctx context.Context, state State) error {
	if len(p.days) == 0 {
		return nil
	}
	days := make([]*FirstSeenDay, 0, len(p.days))
	for _, day := range p.days {
		days = append(days, &day.FirstSeenDay)
	}
	return state.ClaimFirstSeen(ctx, days)
}

// applyFirstSeen says whether a row or item repeats a key of its day.
// For the first one with its key, it sets the date for the route's templates and expressions.
func (s *Splitter) applyFirstSeen(row *routedRow) (repeat bool, f *failure.Failure) {
	claim, f := s.firstSeenClaimOf(row)
	switch day := claim.day; {
	case f != nil:
		return false, f
	case day.Forgotten:
		return false, failDayForgotten
	// A record holds a key for all of its rows and items, but only the first of them goes through.
	case !claim.letsThrough(row.record.id()) || day.usedInPass[claim.index] == s.pass.number:
		s.count(row.bound.firstSeen.repeats, 1)
		return true, nil
	default:
		day.usedInPass[claim.index], row.values.Date = s.pass.number, day.quotedDate
		s.varsOf(&s.currentImage, &row.changedRow).Set(s.plan.variables.date, day.quotedDate)
		return false, nil
	}
}
