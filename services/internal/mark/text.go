package mark

import (
	"errors"
	"fmt"
	"strings"
)

// FormatVersion is the version of everything that Shunt stores, except marks that have an epoch.
const FormatVersion = 1

const (
	textPrefix = "shunt:"
	// Version 1 of a mark has the timeline and the offset. Version 2 adds the epoch.
	plainLayout = textPrefix + "1:%d:%d"
	epochLayout = textPrefix + "2:%d:%d:%d"
)

// ErrForeign means that a text was not written by Shunt.
var ErrForeign = errors.New("not a mark of Shunt's")

// Text returns the position as a sink stores it: shunt:2:TIMELINE:OFFSET:EPOCH, or
// shunt:1:TIMELINE:OFFSET while the epoch is unknown.
func (p Position) Text() string {
	if p.Epoch == 0 {
		return fmt.Sprintf(plainLayout, p.Timeline, p.Offset)
	}
	return fmt.Sprintf(epochLayout, p.Timeline, p.Offset, p.Epoch)
}

// Parse parses the text that Position.Text returns. It returns ErrForeign for a text that Shunt did
// not write. A mark that is damaged or has a later version gives a different error, because
// treating such a mark as absent would repeat or skip data.
func Parse(text string) (Position, error) {
	var p Position
	if !strings.HasPrefix(text, textPrefix) {
		return p, ErrForeign
	}
	var version int
	// The scan's error is ignored, because a mark of version 1 ends before the epoch. The
	// comparison below finds every other mismatch.
	_, _ = fmt.Sscanf(text, textPrefix+"%d:%d:%d:%d", &version, &p.Timeline, &p.Offset, &p.Epoch)
	if p.Text() != text {
		return Position{}, UnknownFormat(fmt.Sprintf("the mark %q", text))
	}
	return p, nil
}

// UnknownFormat returns the error for stored state that this release cannot read. what names that
// state.
func UnknownFormat(what string) error {
	return fmt.Errorf("%s is in no format that this release knows: it is damaged, or a later release of Shunt wrote it", what)
}
