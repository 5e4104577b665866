package deadletters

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

type letter = deadletter.Letter

// unless has the `unless` setting of each route of these tests, by the route's name.
var unless = map[string][]string{"a": nil, "b": nil, "u": {"a"}, "v": {"u"}, "w": {"a", "b"}}

// parseAnalysis builds an analysis from words such as "a1:kafka", which says that route a gives Kafka an output for row 1.
// Instead of a sink, a word may have: removal, repeat (of first_seen), unless, filtered, WHEN (which fails) or another reason.
// A route without a word does not take the row. All Redis writes have the same key.
func parseAnalysis(text string) (analysis route.Analysis) {
	for word := range strings.FieldsSeq(text) {
		name, row, kind := word[:1], int(word[1]-'1'), word[3:]
		for len(analysis.Rows) <= row {
			var verdicts []route.Verdict
			for name := range strings.SplitSeq("abuvw", "") {
				verdicts = append(verdicts, route.Verdict{Route: name, Unless: unless[name], Sinks: []string{"kafka", "redis"}, Why: "when"})
			}
			analysis.Rows = append(analysis.Rows, verdicts)
		}
		v, to := &analysis.Rows[row][strings.Index("abuvw", name)], &flowv1.Destination{}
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
			analysis.Outputs = append(analysis.Outputs, route.AnalyzedOutput{Route: name, Row: row, Write: &publisherv1.DirectWrite{Value: []byte(word), Destination: to}})
		}
	}
	return analysis
}

type chooseCase struct {
	letter       letter
	record, want string
}

// outcome describes an attempt: its writes, then the reason if the letter stays open, then the rows that are delivered although it stays open.
func outcome(a *attempt) string {
	writes, _ := a.remainingWrites()
	var words []string
	for _, w := range writes {
		words = append(words, string(w.Value))
	}
	return strings.TrimSpace(fmt.Sprintln(strings.Join(words, " "), a.failure.GetReason(), a.partialRows))
}

func expectOutcomes(t *testing.T, cases []chooseCase) {
	t.Helper()
	for _, c := range cases {
		if got := outcome(chooseWrites(letterContext{Letter: c.letter}, parseAnalysis(c.record))); got != c.want {
			t.Errorf("%+v of %s:\ngot %q, want %q", c.letter, c.record, got, c.want)
		}
	}
}

func TestALetterStandsForWhatWasNotDelivered(t *testing.T) {
	expectOutcomes(t, []chooseCase{
		{letter{}, "a1:kafka b1:redis", "a1:kafka b1:redis"},
		{letter{}, "a1:kafka b1:BAD", "BAD"},
		{letter{Route: "a"}, "a1:kafka b1:kafka u1:BAD", "a1:kafka"},
		{letter{Route: "a", Rows: "2-3"}, "a2:kafka a3:kafka a4:kafka a1:BAD", "a2:kafka a3:kafka"},
		{letter{Route: "a", Rows: "2-3"}, "a2:kafka a3:BAD", "BAD"},
		{letter{Route: "a", Rows: "1"}, "a1:kafka a1:redis a2:redis", "a1:kafka"},
		{letter{Route: "a", Rows: "2"}, "a1:redis a2:redis", "a2:redis"},
		{letter{Route: "a", Sink: "redis"}, "a1:kafka a1:redis", "a1:redis"},
		{letter{Route: "a", Sink: "kafka", Rows: "1", Outputs: "2", OutputCount: 2}, "a1:kafka a2:kafka a2:redis a3:kafka", "a3:kafka"},
		{letter{Route: "a", Sink: "kafka", Outputs: "2", OutputCount: 2}, "a1:kafka a2:kafka a3:kafka", reasonAmbiguous},
		{letter{Route: "a", OnlySinks: []string{"redis"}}, "a1:kafka a1:redis", "a1:redis"},
		{letter{OnlySinks: []string{"redis"}}, "a1:kafka b1:redis", "b1:redis"},
	})
}

func TestALetterWithoutItsListIsReplayedOnlyWhereARepeatIsHarmless(t *testing.T) {
	expectOutcomes(t, []chooseCase{
		{letter{Route: "a", Rows: "?"}, "a1:kafka a1:redis", reasonAmbiguous},
		{letter{Route: "a", Rows: "?"}, "a1:redis a2:redis b1:kafka", "a1:redis a2:redis"},
		{letter{Route: "a", Rows: "?", Sink: "redis"}, "a1:kafka a1:redis", "a1:redis"},
		{letter{Route: "a", Rows: "?", OnlySinks: []string{"redis"}}, "a1:kafka a1:redis", "a1:redis"},
		{letter{Route: "a", Sink: "kafka", Outputs: "?", OutputCount: 2}, "a1:kafka a2:kafka", reasonAmbiguous},
	})
}

func TestALetterStaysOpenForRowsThatItsRouteNoLongerTakes(t *testing.T) {
	expectOutcomes(t, []chooseCase{
		{letter{Route: "a"}, "b1:kafka", "NOT_TAKEN"},
		{letter{Route: "a"}, "", "NOT_TAKEN"},
		{letter{Route: "gone"}, "b1:kafka", "UNKNOWN_ROUTE"},
		{letter{Route: "a"}, "a1:repeat", ""},
		{letter{Route: "a"}, "a1:removal", "a1:removal"},
		{letter{Route: "a", Rows: "1,3"}, "a1:kafka a2:kafka b3:kafka", "a1:kafka NOT_TAKEN 1"},
		{letter{Route: "a", Sink: "opensearch"}, "a1:kafka", "NOT_TAKEN"},
		{letter{Route: "a", Sink: "kafka", Outputs: "2", OutputCount: 2}, "b1:kafka", "NOT_TAKEN"},
		{letter{Route: "a", Sink: "kafka"}, "a1:kafka b2:kafka", "a1:kafka"},
		{letter{}, "", ""},
		{letter{}, "a1:filtered", "NOT_TAKEN"},
		{letter{}, "a1:kafka a2:filtered", "a1:kafka"},
	})
	again := letterContext{Route: "a", Rows: "1,3"}
	again.deliveredRows.Add(0)
	if got := outcome(chooseWrites(again, parseAnalysis("a1:kafka a2:kafka a3:kafka"))); got != "a3:kafka" {
		t.Errorf("the replay of the remaining row gives %q", got)
	}
}

func failedWhen(name string, rows deadletter.List) letter {
	return letter{Route: name, Rows: rows, Group: "g", Reason: route.ReasonExpressionFailed, Detail: "when: no such member"}
}

func TestOnlyRoutesThatAFailedConditionHeldBackGetTheRow(t *testing.T) {
	old, output, refused := failedWhen("a", ""), failedWhen("a", ""), failedWhen("a", "")
	old.Group, output.Detail, refused.Sink = "", "select.total: no such member", "kafka"
	expectOutcomes(t, []chooseCase{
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
		{failedWhen("a", "1-2"), "v1:kafka v2:kafka", reasonAmbiguous},
	})
}

func TestOfTwoLettersThatHeldBackOneRouteOneDeliversToIt(t *testing.T) {
	a, b, record := failedWhen("a", ""), failedWhen("b", ""), parseAnalysis("w1:kafka")
	first, last := chooseWrites(letterContext{Letter: a, later: []letter{b}}, record), chooseWrites(letterContext{Letter: b, earlier: []letter{a}}, record)
	if outcome(first) != "" || outcome(last) != "w1:kafka" {
		t.Errorf("they give %q and %q", outcome(first), outcome(last))
	}
}
