package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// outputFormat is the value of --output.
type outputFormat string

const (
	asText outputFormat = "text"
	asJSON outputFormat = "json"
)

// outputFlag gives a command and those below it --output.
func outputFlag(cmd *cobra.Command) *outputFormat {
	format := new(asText)
	cmd.PersistentFlags().VarP(format, "output", "o", "text for people, or json with one object a line")
	return format
}

func (f *outputFormat) String() string { return string(*f) }

func (f *outputFormat) Type() string { return "FORMAT" }

func (f *outputFormat) Set(name string) error {
	if *f = outputFormat(name); *f != asText && *f != asJSON {
		return errors.New("expected text or json")
	}
	return nil
}

// jsonMessage encodes a message with the field names of its proto file.
type jsonMessage struct{ proto.Message }

func (m jsonMessage) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m.Message)
}

// printJSON writes a value as one line.
func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printable keeps text that came from a record on one line, and from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

// plural counts things whose plural ends in s.
func plural[N int | uint32 | uint64](n N, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
