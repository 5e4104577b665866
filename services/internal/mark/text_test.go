package mark

import (
	"errors"
	"testing"
)

func TestStoredMarksStayReadable(t *testing.T) {
	for stored, want := range map[string]Position{
		"shunt:1:1767225600000:1042":   {Timeline: 1767225600000, Offset: 1042},
		"shunt:2:1767225600000:1042:4": {Timeline: 1767225600000, Offset: 1042, Epoch: EpochOf(3)},
	} {
		if got, err := Parse(stored); err != nil || got != want || want.Text() != stored {
			t.Errorf("got %v, error %v, text %s", got, err, want.Text())
		}
	}
}

func TestAnUnreadableMarkIsNotTakenForAbsent(t *testing.T) {
	for text, foreign := range map[string]bool{
		"": true, "consumer-1-abc": true, "shunt:2:1:5": false, "shunt:1:1": false, "shunt:1:1:5:": false, "shunt:1:x:5": false,
		"shunt:3:1:5:1": false, "shunt:1:1:5:1": false, "shunt:": false,
	} {
		if _, err := Parse(text); err == nil || errors.Is(err, ErrForeign) != foreign {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
