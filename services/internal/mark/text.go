package mark

import (
	"errors"
	"fmt"
	"strings"
)

// FormatVersion is the version of all that Shunt stores: marks, the keeper's entries, history and dead letters.
const FormatVersion = 1

const (
	textPrefix = "shunt:"
	textLayout = textPrefix + "%d:%d:%d"
)

// ErrForeign means that a text was not written by Shunt.
var ErrForeign = errors.New("not a mark of Shunt's")

// Text is a mark as a sink stores it: shunt:VERSION:TIMELINE:OFFSET.
func (p Position) Text() string { return fmt.Sprintf(textLayout, FormatVersion, p.Timeline, p.Offset) }

// Parse reads what Text wrote. A mark that is damaged or of another version is
// an error of its own, since to treat it as absent would repeat or skip data.
func Parse(text string) (Position, error) {
	var p Position
	if !strings.HasPrefix(text, textPrefix) {
		return p, ErrForeign
	}
	var version int
	if _, err := fmt.Sscanf(text, textLayout, &version, &p.Timeline, &p.Offset); err != nil || p.Text() != text {
		return Position{}, UnknownFormat(fmt.Sprintf("the mark %q", text))
	}
	return p, nil
}

// UnknownFormat is the error for stored state that this release can't read.
func UnknownFormat(what string) error {
	return fmt.Errorf("%s is not in format version %d: it is damaged, or a later release of Shunt wrote it", what, FormatVersion)
}
