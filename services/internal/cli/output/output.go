// Package output writes the results of commands: lines and tables for people, or JSON for scripts.
//
// Names and messages come from users' data, so a Page escapes their control characters. Such characters could
// otherwise break a table or send commands to the terminal.
package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Format is the value of --output. The zero value is text.
type Format struct{ JSON bool }

// Formats lists the values of --output.
var Formats = []string{"text", "json"}

// Set implements pflag.Value.
func (f *Format) Set(name string) error {
	if name != "text" && name != "json" {
		return errors.New("expected text or json")
	}
	f.JSON = name == "json"
	return nil
}

func (f *Format) String() string {
	if f.JSON {
		return "json"
	}
	return "text"
}

// Type implements pflag.Value.
func (*Format) Type() string { return "FORMAT" }

// Print writes value if the format is JSON. Otherwise it writes the page that the function text fills.
func (f *Format) Print(w io.Writer, value any, text func(*Page)) error {
	if f.JSON {
		return JSON(w, value)
	}
	return Write(w, text)
}

// Message wraps a protobuf message, so that encoding/json can encode it as a field of another value.
type Message struct{ proto.Message }

// MarshalJSON uses the field names of the .proto file, and includes fields that have their zero value.
func (m Message) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m.Message)
}

// JSON writes a value, or a protobuf message, as one line.
func JSON(w io.Writer, value any) error {
	if message, ok := value.(proto.Message); ok {
		value = Message{message}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Write writes the page that the function text fills. It does not depend on --output.
func Write(w io.Writer, text func(*Page)) error {
	var page Page
	text(&page)
	_, err := page.text.WriteTo(w)
	return err
}

// Page gathers text for people.
type Page struct{ text bytes.Buffer }

// Linef adds one line.
func (p *Page) Linef(format string, args ...any) {
	p.text.WriteString(escape(fmt.Sprintf(format, args...)) + "\n")
}

// Gap adds an empty line, unless the page is empty or ends in one.
func (p *Page) Gap() {
	if p.text.Len() > 0 && !bytes.HasSuffix(p.text.Bytes(), []byte("\n\n")) {
		p.text.WriteByte('\n')
	}
}

// Row is the cells of one line of a table. An empty string, or a nil *int64, shows as "-".
type Row []any

// Table adds a gap and a table, unless there are no rows.
func (p *Page) Table(header Row, rows []Row) {
	if len(rows) == 0 {
		return
	}
	p.Gap()
	columns := tabwriter.NewWriter(&p.text, 0, 0, 2, ' ', 0)
	for _, row := range append([]Row{header}, rows...) {
		cells := make([]string, len(row))
		for i, value := range row {
			cells[i] = formatCell(value)
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // Writing to a buffer cannot fail.
}

func formatCell(value any) string {
	if number, ok := value.(*int64); ok {
		if value = ""; number != nil {
			value = *number
		}
	}
	if text := fmt.Sprint(value); text != "" {
		return escape(text)
	}
	return "-"
}

func escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}
