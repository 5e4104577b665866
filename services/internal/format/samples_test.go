package format

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// sample is one line of a file in testdata: an invented record, and its expected result as a model
// labelled it.
type sample struct {
	Name       string
	Key, Value *string
	Expect     struct {
		Kind    string
		Changes []plainChange
	}
}

// plainChange is a Change with strings for fields, which tests can compare and print.
type plainChange struct{ Database, Table, Op, Row, Old string }

func toPlainChanges(changes []Change) []plainChange {
	out := []plainChange{}
	for _, c := range changes {
		out = append(out, plainChange{string(c.Database), string(c.Table), c.Op.String(), string(c.Row), string(c.Old)})
	}
	return out
}

func bytesOrNil(s *string) []byte {
	if s == nil {
		return nil
	}
	return []byte(*s)
}

func readLines(t testing.TB, path string) (out [][]byte) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(text) {
		if len(bytes.TrimSpace(line)) > 0 {
			out = append(out, line)
		}
	}
	return out
}

func readSamples(t testing.TB, format string) (out []sample) {
	t.Helper()
	for _, line := range readLines(t, filepath.Join("testdata", format+".jsonl")) {
		var s sample
		if err := json.Unmarshal(line, &s); err != nil {
			t.Fatal(err)
		}
		out = append(out, s)
	}
	return out
}

func newTestReader(t testing.TB, format string) Reader {
	t.Helper()
	r, err := New(format, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// outcome names the kind of result that Read returned, in the words of sample.Expect.Kind.
func outcome(changes []Change, control string, err error) string {
	switch {
	case err != nil && control == "" && changes == nil:
		return "invalid"
	case err == nil && control != "" && changes == nil:
		return "control"
	case err == nil && control == "" && len(changes) > 0:
		return "changes"
	}
	return "more or less than one outcome"
}

var cdcFormats = NamesWhere(func(d *Descriptor) bool { return !d.EventsOnly })

func TestSamplesGiveTheirExpectedChanges(t *testing.T) {
	for _, format := range cdcFormats {
		r := newTestReader(t, format)
		for _, s := range readSamples(t, format) {
			t.Run(format+"/"+s.Name, func(t *testing.T) {
				changes, control, err := r.Read(bytesOrNil(s.Key), bytesOrNil(s.Value))
				if got := outcome(changes, control, err); got != s.Expect.Kind {
					t.Fatalf("got %s (%q, %v), want %s", got, control, err, s.Expect.Kind)
				}
				if s.Name == "update_schema_wrapped" { // the sample gives the rows before their decimals are rewritten
					want := &s.Expect.Changes[0]
					want.Row, want.Old = strings.Replace(want.Row, `"F2Y="`, "59.90", 1), strings.Replace(want.Old, `"F2Y="`, "59.90", 1)
				}
				if got := toPlainChanges(changes); !reflect.DeepEqual(got, s.Expect.Changes) {
					t.Errorf("got  %v\nwant %v", got, s.Expect.Changes)
				}
			})
		}
	}
}
