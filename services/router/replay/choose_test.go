package replay

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/router/route"
)

type stored = deadletter.Letter

// unless is the routes of these tests, by name: u yields to a, v only to u, and w to both a and b.
var unless = map[string][]string{"a": nil, "b": nil, "u": {"a"}, "v": {"u"}, "w": {"a", "b"}}

// dissect reads words such as "a1:kafka", which says that route a gives Kafka an output for row 1.
// In place of a sink may stand: removal, repeat (of first_seen), unless, filtered, WHEN (which fails) or another reason.
// A route without a word does not take the row. All Redis writes have one key.
func dissect(text string) (d route.Analysis) {
	for word := range strings.FieldsSeq(text) {
		name, row, kind := word[:1], int(word[1]-'1'), word[3:]
		for len(d.Rows) <= row {
			var verdicts []route.Verdict
			for name := range strings.SplitSeq("abuvw", "") {
				verdicts = append(verdicts, route.Verdict{Route: name, Unless: unless[name], Sinks: []string{"kafka", "redis"}, Why: "when"})
			}
			d.Rows = append(d.Rows, verdicts)
		}
		v, to := &d.Rows[row][strings.Index("abuvw", name)], &flowv1.Destination{}
		v.Takes, v.KeptOutByUnless, v.Filtered = !slices.Contains([]string{"removal", "unless", "filtered", "WHEN"}, kind), kind == "unless", kind == "filtered"
		switch {
		case kind == "kafka":
			to.Sink = &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{}}
		case kind == "redis", kind == "removal":
			to.Sink = &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{}}
		case kind == strings.ToUpper(kind):
			v.Failure = &flowv1.DeadLetter{Reason: kind}
		}
		if to.Sink != nil {
			d.Outputs = append(d.Outputs, route.AnalyzedOutput{Route: name, Row: row, Write: &publisherv1.DirectWrite{Value: []byte(word), Destination: to}})
		}
	}
	return d
}

type choice struct {
	letter       stored
	record, want string
}

// outcome gives what is written, then the reason if the letter stays open, then the rows that are done in spite of that.
func outcome(a *Attempt) string {
	items, _ := a.Items()
	var words []string
	for _, item := range items {
		words = append(words, string(item.Value))
	}
	return strings.TrimSpace(fmt.Sprintln(strings.Join(words, " "), a.Failure.GetReason(), a.Rows))
}

func expect(t *testing.T, choices []choice) {
	t.Helper()
	for _, c := range choices {
		if got := outcome(Choose(Letter{Letter: c.letter}, dissect(c.record))); got != c.want {
			t.Errorf("%+v of %s:\ngot %q, want %q", c.letter, c.record, got, c.want)
		}
	}
}

func TestALetterStandsForWhatWasNotDelivered(t *testing.T) {
	expect(t, []choice{
		{stored{}, "a1:kafka b1:redis", "a1:kafka b1:redis"},
		{stored{}, "a1:kafka b1:BAD", "BAD"},
		{stored{Route: "a"}, "a1:kafka b1:kafka u1:BAD", "a1:kafka"},
		{stored{Route: "a", Rows: "2-3"}, "a2:kafka a3:kafka a4:kafka a1:BAD", "a2:kafka a3:kafka"},
		{stored{Route: "a", Rows: "2-3"}, "a2:kafka a3:BAD", "BAD"},
		{stored{Route: "a", Rows: "1"}, "a1:kafka a1:redis a2:redis", "a1:kafka"},
		{stored{Route: "a", Rows: "2"}, "a1:redis a2:redis", "a2:redis"},
		{stored{Route: "a", Sink: "redis"}, "a1:kafka a1:redis", "a1:redis"},
		{stored{Route: "a", Sink: "kafka", Rows: "1", Outputs: "2", OutputCount: 2}, "a1:kafka a2:kafka a2:redis a3:kafka", "a3:kafka"},
		{stored{Route: "a", Sink: "kafka", Outputs: "2", OutputCount: 2}, "a1:kafka a2:kafka a3:kafka", ReasonAmbiguous},
		{stored{Route: "a", OnlySinks: []string{"redis"}}, "a1:kafka a1:redis", "a1:redis"},
		{stored{OnlySinks: []string{"redis"}}, "a1:kafka b1:redis", "b1:redis"},
	})
}

func TestALetterWithoutItsListIsReplayedOnlyWhereARepeatIsHarmless(t *testing.T) {
	expect(t, []choice{
		{stored{Route: "a", Rows: "?"}, "a1:kafka a1:redis", ReasonAmbiguous},
		{stored{Route: "a", Rows: "?"}, "a1:redis a2:redis b1:kafka", "a1:redis a2:redis"},
		{stored{Route: "a", Rows: "?", Sink: "redis"}, "a1:kafka a1:redis", "a1:redis"},
		{stored{Route: "a", Rows: "?", OnlySinks: []string{"redis"}}, "a1:kafka a1:redis", "a1:redis"},
		{stored{Route: "a", Sink: "kafka", Outputs: "?", OutputCount: 2}, "a1:kafka a2:kafka", ReasonAmbiguous},
	})
}

func TestALetterStaysOpenForRowsThatItsRouteNoLongerTakes(t *testing.T) {
	expect(t, []choice{
		{stored{Route: "a"}, "b1:kafka", "NOT_TAKEN"},
		{stored{Route: "a"}, "", "NOT_TAKEN"},
		{stored{Route: "gone"}, "b1:kafka", "UNKNOWN_ROUTE"},
		{stored{Route: "a"}, "a1:repeat", ""},
		{stored{Route: "a"}, "a1:removal", "a1:removal"},
		{stored{Route: "a", Rows: "1,3"}, "a1:kafka a2:kafka b3:kafka", "a1:kafka NOT_TAKEN 1"},
		{stored{Route: "a", Sink: "opensearch"}, "a1:kafka", "NOT_TAKEN"},
		{stored{Route: "a", Sink: "kafka", Outputs: "2", OutputCount: 2}, "b1:kafka", "NOT_TAKEN"},
		{stored{Route: "a", Sink: "kafka"}, "a1:kafka b2:kafka", "a1:kafka"},
		{stored{}, "", ""},
		{stored{}, "a1:filtered", "NOT_TAKEN"},
		{stored{}, "a1:kafka a2:filtered", "a1:kafka"},
	})
	again := Letter{Letter: stored{Route: "a", Rows: "1,3"}}
	again.Delivered.Add(0)
	if got := outcome(Choose(again, dissect("a1:kafka a2:kafka a3:kafka"))); got != "a3:kafka" {
		t.Errorf("the replay of the remaining row gives %q", got)
	}
}

func failedWhen(name string, rows deadletter.List) stored {
	return stored{Route: name, Rows: rows, Group: "g", Reason: route.ReasonExpressionFailed, Detail: "when: no such member"}
}

func TestOnlyRoutesThatAFailedConditionHeldBackGetTheRow(t *testing.T) {
	old, output, refused := failedWhen("a", ""), failedWhen("a", ""), failedWhen("a", "")
	old.Group, output.Detail, refused.Sink = "", "select.total: no such member", "kafka"
	expect(t, []choice{
		{failedWhen("a", ""), "b1:kafka u1:kafka v1:unless", "u1:kafka"},
		{failedWhen("a", ""), "v1:kafka", "v1:kafka"},
		{failedWhen("a", ""), "a1:kafka u1:unless v1:kafka", "a1:kafka v1:kafka"},
		{failedWhen("a", ""), "a1:kafka u1:filtered v1:kafka", "a1:kafka"},
		{failedWhen("a", ""), "u1:BAD", "BAD"},
		{failedWhen("a", ""), "b1:WHEN u1:kafka w1:unless", "WHEN"},
		{failedWhen("a", ""), "b1:kafka", "NOT_TAKEN"},
		{old, "u1:kafka", "NOT_TAKEN"},
		{old, "a1:kafka u1:unless v1:kafka", "a1:kafka"},
		{output, "u1:kafka", "NOT_TAKEN"},
		{output, "a1:kafka u1:unless v1:kafka", "a1:kafka"},
		{refused, "u1:kafka", "NOT_TAKEN"},
		// The letter does not say why its second row failed.
		{failedWhen("a", "2-3"), "u1:kafka u2:kafka u3:kafka", "u2:kafka u3:kafka"},
		{failedWhen("a", "1-2"), "v1:redis v2:redis", "v1:redis v2:redis"},
		{failedWhen("a", "1-2"), "v1:kafka v2:kafka", ReasonAmbiguous},
	})
}

func TestOfTwoLettersThatHeldBackOneRouteOneDeliversToIt(t *testing.T) {
	a, b, record := failedWhen("a", ""), failedWhen("b", ""), dissect("w1:kafka")
	first, last := Choose(Letter{Letter: a, Later: []stored{b}}, record), Choose(Letter{Letter: b, Earlier: []stored{a}}, record)
	if outcome(first) != "" || outcome(last) != "w1:kafka" {
		t.Errorf("they give %q and %q", outcome(first), outcome(last))
	}
}
