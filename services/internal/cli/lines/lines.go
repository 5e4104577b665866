// Package lines reads a file that has one message on each line. It accepts what editors commonly save: a byte
// order mark, UTF-16, CRLF line endings and blank lines.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the longest line, with its line ending, that Read accepts.
const MaxBytes = rpc.MaxExplainBytes

// Line is one message.
type Line struct {
	// Number counts from 1 and includes blank lines, as an editor does.
	Number int
	// Text is the line without leading and trailing white space. The caller may keep it.
	Text []byte
}

// Read returns an iterator over the lines of r that are not blank. A byte order mark selects UTF-8 or UTF-16.
// Without a byte order mark the bytes pass unchanged, so that invalid UTF-8 is not repaired here and the
// parser of the message can refuse it. An error ends the sequence.
func Read(r io.Reader) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		scanner.Buffer(make([]byte, 64<<10), MaxBytes)
		number := 1
		for ; scanner.Scan(); number++ {
			text := bytes.TrimSpace(scanner.Bytes())
			if len(text) > 0 && !yield(Line{Number: number, Text: bytes.Clone(text)}, nil) {
				return
			}
		}
		switch err := scanner.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(Line{}, fmt.Errorf("line %d is longer than %d MiB; the file must hold one message a line", number, MaxBytes>>20))
		case err != nil:
			yield(Line{}, fmt.Errorf("reading line %d: %w", number, err))
		}
	}
}
