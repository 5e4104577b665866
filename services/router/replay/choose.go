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
	ReasonAmbiguous        = "AMBIGUOUS"
	ReasonPartlySuperseded = "PARTLY_SUPERSEDED"
)

// Attempt is what a letter's replay would write, or why it can't.
type Attempt struct {
	Failure *flowv1.DeadLetter
	writes  []*write
	owed    []owed
}

type write struct {
	*publisherv1.Item
	superseded bool
}

// Fail returns an attempt that writes nothing.
func Fail(reason, format string, args ...any) *Attempt {
	return &Attempt{Failure: &flowv1.DeadLetter{Reason: reason, Detail: fmt.Sprintf(format, args...)}}
}

// Items returns what is to be written, and how much was left out for a later change.
func (a *Attempt) Items() (items []*publisherv1.Item, superseded int) {
	for _, w := range a.writes {
		if !w.superseded {
			items = append(items, w.Item)
		}
	}
	return items, len(a.writes) - len(items)
}

// Choose picks, among all that today's routes make of a letter's record, what the letter stands for.
func Choose(l deadletter.Letter, parts []route.Part) *Attempt {
	rows, rowsKnown := l.Rows.Set()
	outputs, outputsKnown := l.Outputs.Set()
	if !rowsKnown || !outputsKnown {
		return Fail(ReasonAmbiguous, "some of the record's outputs were delivered, and the letter could not list which")
	}
	a, kafkaOutputs := &Attempt{}, 0
	stored := map[place][]*write{}
	for _, part := range parts {
		own := covers(l, rows, part)
		if part.Failure != nil {
			if own || part.Route == "" {
				return &Attempt{Failure: part.Failure}
			}
			continue
		}
		sink := mark.SinkOf(part.Item.Destination)
		own = own && (l.Sink == "" || l.Sink == sink)
		if own && l.Outputs != "" {
			own = outputs[kafkaOutputs]
			kafkaOutputs++
		}
		at, overwrites := placeOf(part.Item.Destination, part.Item.Key)
		w := &write{Item: part.Item}
		if own {
			a.writes = append(a.writes, w)
		}
		switch {
		case overwrites && own:
			stored[at] = append(stored[at], w)
		case overwrites: // A later row or route of the same record has the key.
			for _, earlier := range stored[at] {
				earlier.superseded = true
			}
		}
	}
	if kafkaOutputs != l.OutputCount {
		return Fail(ReasonAmbiguous, "Kafka took some of the route's %d outputs, and the route now makes %d, so it is not known which are missing", l.OutputCount, kafkaOutputs)
	}
	return a
}

// covers says whether a part is of the letter's route and rows. A sink's letter
// has the rows that the route did not fail on, as those have a letter of their own.
func covers(l deadletter.Letter, failedRows map[int]bool, part route.Part) bool {
	switch {
	case l.Route == "":
		return true
	case l.Route != part.Route:
		return false
	case l.Sink != "":
		return !failedRows[part.Row]
	}
	return len(failedRows) == 0 || failedRows[part.Row]
}
