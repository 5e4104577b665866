package workload

import (
	"encoding/json"
	"slices"
	"testing"
)

func TestEveryWorkloadIsValidJSONAndTheSameEachTime(t *testing.T) {
	for _, w := range All {
		d := w.Generate(300)
		if len(d.Messages) != 300 || len(d.Topics()) == 0 {
			t.Errorf("%s: %d messages for %d topics", w.Name, len(d.Messages), len(d.Topics()))
		}
		for i, again := range w.Generate(300).Messages {
			if m := d.Messages[i]; !json.Valid(m.Value) || string(m.Value) != string(again.Value) {
				t.Fatalf("%s: message %d is %s, then %s", w.Name, i, m.Value, again.Value)
			}
		}
	}
}

func TestAWrongOutputIsRefused(t *testing.T) {
	messages := Base.Generate(500).Messages
	facts, rows := ExpectedSplit(messages)
	fact := slices.IndexFunc(messages, func(m Message) bool { return m.Facts != nil })
	topic, sum := messages[fact].Facts[0].Topic, messages[fact].Facts[0].Sum
	for name, instead := range map[string][]Fact{
		"lost": nil, "repeated": {{topic, sum}, {topic, sum}}, "altered": {{topic, sum + 1}}, "misplaced": {{"OTHER", sum}},
	} {
		wrong := slices.Clone(messages)
		wrong[fact].Facts = instead
		if got, _ := ExpectedSplit(wrong); facts.Check(got) == nil {
			t.Errorf("a %s fact passed", name)
		}
	}
	for key := range rows {
		for name, last := range map[string]Message{
			"lost": {RedisKey: key}, "stale": {RedisKey: key, Row: []byte("{}")}, "undeleted": {RedisKey: "DIM:X:1", Row: []byte("{}")},
		} {
			if _, got := ExpectedSplit(append(slices.Clone(messages), last)); rows.Check(got) == nil {
				t.Errorf("a %s row passed", name)
			}
		}
	}
	twice, same := ExpectedSplit(slices.Concat(messages, messages))
	if len(rows) == 0 || facts.Times(2).Check(twice) != nil || rows.Check(same) != nil {
		t.Error("the right output of a doubled backlog was refused")
	}
}
