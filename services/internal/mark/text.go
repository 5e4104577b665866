package mark

import (
	"errors"
	"fmt"
	"strings"
)

// FormatVersion is the version of all that Shunt stores, but for marks that have an epoch.
const FormatVersion = 1

const (
	textPrefix = "shunt:"
	// Version 1 of a mark has the timeline and the offset. Version 2 adds the epoch.
	plainLayout = textPrefix + "1:%d:%d"
	epochLayout = textPrefix + "2:%d:%d:%d"
)

// ErrForeign means that a text was not written by Shunt.
var ErrForeign = errors.New("not a mark of Shunt's")

// Text is a mark as a sink stores it: shunt:2:TIMELINE:OFFSET:EPOCH, or shunt:1:TIMELINE:OFFSET while the epoch is unknown.
func (p Position) Text() string {
	if p.Epoch == 0 {
		return fmt.Sprintf(plainLayout, p.Timeline, p.Offset)
	}
	return fmt.Sprintf(epochLayout, p.Timeline, p.Offset, p.Epoch)
}

// Parse reads what Text wrote. A mark that is damaged or of a later version is
// an error of its own, since to treat it as absent would repeat or skip data.
func Parse(text string) (Position, error) {
	var p Position
	if !strings.HasPrefix(text, textPrefix) {
		return p, ErrForeign
	}
	var version int
	// A mark of version 1 ends before the epoch. The comparison finds every other mismatch.
	_, _ = fmt.Sscanf(text, textPrefix+"%d:%d:%d:%d", &version, &p.Timeline, &p.Offset, &p.Epoch)
	if p.Text() != text {
		return Position{}, UnknownFormat(fmt.Sprintf("the mark %q", text))
	}
	return p, nil
}

// UnknownFormat is the error for stored state that this release can't read.
func UnknownFormat(what string) error {
	return fmt.Errorf("%s is in no format that this release knows: it is damaged, or a later release of Shunt wrote it", what)
}
