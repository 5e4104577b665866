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
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/expr"
)

const (
	dateVariable = "date"
	// DefaultKeep is how long a day's keys are remembered after the day.
	DefaultKeep = 48 * time.Hour
	// A time in seconds lies before earliestMillis, and one in microseconds far ahead.
	earliestMillis = 946_684_800_000 // 2000-01-01
	mostAhead      = 24 * time.Hour
)

var (
	failNoTime  = failf(ReasonBadTime, "first_seen.time is absent, or not a whole number of milliseconds since 1970")
	failEarly   = failf(ReasonBadTime, "first_seen.time lies before the year 2000; it must be in milliseconds")
	failAhead   = failf(ReasonBadTime, "first_seen.time lies more than a day after the record's Kafka timestamp")
	failTooLate = failf(ReasonTooLate, "first_seen no longer remembers the record's day, so it cannot tell whether the key is new; see first_seen.keep")
)

// RecordID is where a record lies in its source.
type RecordID struct {
	Source mark.Partition
	Offset int64
}

// FirstSeenClaim is a key of first_seen in a record.
type FirstSeenClaim struct {
	Key [16]byte
	// At is the batch's first record with the key. State.FirstSeen replaces it
	// with the record that holds the key, or with Elsewhere.
	At RecordID
}

// OtherRecord is a place in no partition of the stream.
var OtherRecord = RecordID{Offset: -1}

// FirstSeenDay is one batch's keys of one route and calendar day.
type FirstSeenDay struct {
	Route, Date string
	End         time.Time
	Keep        time.Duration
	Claims      []FirstSeenClaim
	// Forgotten is set by State.FirstSeen if the day's keys have expired.
	Forgotten bool
}

// firstSeen is a route's `first_seen`, compiled.
type firstSeen struct {
	key  template
	time *expr.Expr
	zone *time.Location
	keep time.Duration
}

func (p *Plan) compileFirstSeen(r *route, at place) (err error) {
	spec, here := r.FirstSeen, at.at("first_seen")
	if spec == nil {
		return nil
	}
	if i := slices.Index(r.Ops, format.Delete.String()); i >= 0 {
		return at.at("ops").item(i).errorf("a route with first_seen takes no deletes")
	}
	r.ops[format.Delete], r.ops[format.Truncate] = false, false
	f := &firstSeen{keep: cmp.Or(spec.Keep, durationpb.New(DefaultKeep)).AsDuration()}
	if f.key, err = parseKey(spec.Key, r.variables()); err != nil {
		return here.at("key").errorf("%v", err)
	}
	if spec.Time == "" {
		return here.at("time").errorf("is required: the record's time in milliseconds, such as row.ts")
	}
	if f.time, err = p.expression(r, spec.Time, here.at("time")); err != nil {
		return err
	}
	if f.zone, err = expr.Zone(spec.Zone); err != nil {
		return here.at("zone").errorf("%v", err)
	}
	if f.keep < time.Second {
		return here.at("keep").errorf("expected at least 1s")
	}
	r.firstSeen = f
	return nil
}

// day is a Day with what the Splitter needs to use it.
type day struct {
	FirstSeenDay
	quoted []byte
	index  map[[16]byte]int
	// passed holds, for each sighting, the last pass in which its record went through.
	passed []uint64
}

type dayKey struct {
	route *route
	date  int
}

// sighting is a place in a day's sightings. The zero value stands for a route without first_seen.
type sighting struct {
	day *day
	i   int
}

func (at sighting) heldBy(record RecordID) bool {
	return at.day == nil || !at.day.Forgotten && at.day.Claims[at.i].At == record
}

// sight finds the key and day of the row or item in hand among the batch's, and adds them if they are new.
func (s *Splitter) sight(to *target) (sighting, *failure) {
	if s.route.firstSeen == nil {
		return sighting{}, nil
	}
	t, f := s.eventTime()
	if f != nil {
		return sighting{}, f
	}
	var ok bool
	if s.key, ok = s.render(s.key[:0], to.seenKey, forState); !ok {
		return sighting{}, s.gap.failure("first_seen.key")
	}
	// A hash keeps the state's size per key fixed, and the rows' values out of it.
	sum := sha256.Sum256(s.key)
	d, key := s.dayOf(t), [16]byte(sum[:])
	i, known := d.index[key]
	if !known {
		i, d.index[key] = len(d.Claims), len(d.Claims)
		d.Claims, d.passed = append(d.Claims, FirstSeenClaim{key, s.place()}), append(d.passed, 0)
	}
	return sighting{d, i}, nil
}

func (s *Splitter) eventTime() (time.Time, *failure) {
	token, err := s.route.firstSeen.time.JSON(s.varsOf(&s.now), &s.shaped.computed)
	if err != nil {
		return time.Time{}, failf(ReasonBadTime, "first_seen.time: %v", err)
	}
	// The limit comes from the record and not from the clock, so that a replay agrees.
	switch ms, ok := jsonscan.Int(bytes.Trim(token, `"`)); {
	case !ok:
		return time.Time{}, failNoTime
	case ms < earliestMillis:
		return time.Time{}, failEarly
	case ms-mostAhead.Milliseconds() > s.timestamp():
		return time.Time{}, failAhead
	default:
		return time.UnixMilli(ms).In(s.route.firstSeen.zone), nil
	}
}

func (s *Splitter) dayOf(t time.Time) *day {
	year, month, date := t.Date()
	key := dayKey{s.route, year*10000 + int(month)*100 + date}
	d := s.days[key]
	if d == nil {
		text := t.Format(time.DateOnly)
		d = &day{
			FirstSeenDay: FirstSeenDay{Route: s.route.Name, Date: text, End: time.Date(year, month, date+1, 0, 0, 0, 0, t.Location()), Keep: s.route.firstSeen.keep},
			quoted:       jsonscan.AppendQuoted(nil, text), index: map[[16]byte]int{},
		}
		s.days[key] = d
	}
	return d
}

func (s *Splitter) askFirstSeen(ctx context.Context, state State) error {
	if len(s.days) == 0 {
		return nil
	}
	days := make([]*FirstSeenDay, 0, len(s.days))
	for _, d := range s.days {
		days = append(days, &d.FirstSeenDay)
	}
	return state.ClaimFirstSeen(ctx, days)
}

// isFirst says whether the row or item in hand is the first with its key that day, and if so sets the date.
func (s *Splitter) isFirst(to *target) (bool, *failure) {
	at, f := s.sight(to)
	switch d := at.day; {
	case d == nil:
		return f == nil, f
	case d.Forgotten:
		return false, failTooLate
	case !at.heldBy(s.place()) || d.passed[at.i] == s.out.pass: // Of one record's rows and items, the first goes through.
		s.count(to.repeats, 1)
		s.repeated = true
		return false, nil
	default:
		d.passed[at.i], s.date = s.out.pass, d.quoted
		s.varsOf(&s.now).Set(s.plan.date, d.quoted)
		return true, nil
	}
}
