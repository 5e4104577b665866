package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

type object = map[string]json.RawMessage

func decode[T any](raw []byte) (v T) {
	_ = json.Unmarshal(raw, &v) // On an error v stays zero, and the caller's comparison shows that.
	return v
}

func isObject(raw []byte) bool { return decode[object](raw) != nil && utf8.Valid(raw) }

var opNames = map[string]string{
	"bootstrap-insert": "snapshot", "c": "insert", "u": "update", "d": "delete", "r": "snapshot", "t": "truncate",
}

// readWithEncodingJSON is the reference implementation that the Readers are compared with. It
// assumes that the message has changes.
func readWithEncodingJSON(format string, value []byte) (out []plainChange) {
	if format == "json" {
		return []plainChange{{Op: "insert", Row: string(bytes.TrimSpace(value))}}
	}
	m := decode[object](value)
	database, table, op := m["database"], m["table"], m["type"]
	rows, olds := []json.RawMessage{m["data"]}, []json.RawMessage{m["old"]}
	switch format {
	case "canal":
		rows, olds = decode[[]json.RawMessage](m["data"]), decode[[]json.RawMessage](m["old"])
	case "debezium":
		maps.Copy(m, decode[object](m["payload"]))
		source := decode[object](m["source"])
		database, table, op = source["db"], source["table"], m["op"]
		if rows[0], olds[0] = m["after"], m["before"]; decode[string](op) == "d" {
			rows[0] = m["before"]
		}
	}
	c := plainChange{Database: decode[string](database), Table: decode[string](table), Op: strings.ToLower(decode[string](op))}
	if name, ok := opNames[c.Op]; ok {
		c.Op = name
	}
	if c.Op == "truncate" {
		return []plainChange{c}
	}
	for i, row := range rows {
		if c.Row, c.Old = string(row), ""; c.Op == "update" && i < len(olds) && isObject(olds[i]) {
			c.Old = string(olds[i])
		}
		out = append(out, c)
	}
	return out
}

func describeResult(changes []Change, control string, err error) string {
	text := fmt.Sprint(toPlainChanges(changes), control, err)
	for i := range changes {
		text += fmt.Sprint(describeKey(&changes[i]), changes[i].Time, changes[i].Unavailable, string(changes[i].Schema))
	}
	return text
}

// checkRead reads a record with a Reader that has already read other records. The result must equal
// that of a new Reader, and agree with encoding/json.
func checkRead(t *testing.T, format string, used Reader, key, value []byte) {
	t.Helper()
	changes, control, err := used.Read(key, value)
	if got, want := describeResult(changes, control, err), describeResult(newTestReader(t, format).Read(key, value)); got != want {
		t.Fatalf("%q depends on earlier records:\ngot  %s\nwant %s", value, got, want)
	}
	kind, text := outcome(changes, control, err), bytes.TrimPrefix(value, byteOrderMark)
	switch {
	case kind == "invalid":
		if json.Valid(text) && utf8.Valid(text) && strings.HasPrefix(err.Error(), "invalid JSON") && !strings.Contains(err.Error(), "nested") {
			t.Fatalf("%q: %v", value, err)
		}
	case value != nil && !isObject(text):
		t.Fatalf("accepted %q", value)
	case kind == "changes":
		checkChanges(t, changes, readWithEncodingJSON(format, text), format == "debezium" && mayBeRewritten(key, value))
	case kind != "control":
		t.Fatalf("%q: %s", value, kind)
	}
}

// mayBeRewritten reports whether a Debezium record may have decimals or placeholders, which the
// Reader replaces.
func mayBeRewritten(key, value []byte) bool {
	return bytes.Contains(key, []byte("Decimal")) || bytes.Contains(value, []byte("Decimal")) ||
		bytes.Contains(value, []byte("unavailable_value"))
}

func checkChanges(t *testing.T, changes []Change, want []plainChange, rewritten bool) {
	t.Helper()
	got := toPlainChanges(changes)
	if rewritten && len(got) == 1 && len(want) == 1 {
		sameColumns := func(a, b string) bool { return len(decode[object]([]byte(a))) == len(decode[object]([]byte(b))) }
		if sameColumns(got[0].Row, want[0].Row) && sameColumns(got[0].Old, want[0].Old) {
			want[0].Row, want[0].Old = got[0].Row, got[0].Old
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %q\nwant %q", got, want)
	}
	for _, c := range changes {
		if first := &changes[0]; !bytes.Equal(c.Database, first.Database) || !bytes.Equal(c.Schema, first.Schema) || !bytes.Equal(c.Table, first.Table) {
			t.Fatalf("one record has changes of %s and of %s", first.Table, c.Table)
		}
		if isObject(c.Row) == (c.Op == Truncate) || c.Old != nil && !isObject(c.Old) {
			t.Fatalf("%v has row %q and old %q", c.Op, c.Row, c.Old)
		}
	}
}

func seedRecords(t testing.TB, format string) (records []record) {
	if format == "json" {
		format = "maxwell"
	}
	for _, s := range readSamples(t, format) {
		records = append(records, record{bytesOrNil(s.Key), bytesOrNil(s.Value)})
	}
	if format == "debezium" {
		records = append(records,
			record{nil, []byte(insertWith(arrayField(variableField), `{"n":[{"scale":2,"value":"AY7pD/bDc+DuTj8K0g=="}]}`))},
			record{[]byte(withSchema(`{"fields":[`+decimalField("id", 1)+`]}`, `{"id":"AQ=="}`)),
				[]byte(postgresMessage("u", `{"id":"AQ==","a":"`+largeValue+`"}`, `{"id":"AQ==","a":`+placeholderToken+`}`))})
	}
	return records
}

func fuzzReader(f *testing.F, format string) {
	for _, rec := range seedRecords(f, format) {
		f.Add(rec.key, rec.value)
	}
	used := newTestReader(f, format)
	f.Fuzz(func(t *testing.T, key, value []byte) { checkRead(t, format, used, key, value) })
}

func FuzzMaxwell(f *testing.F)  { fuzzReader(f, "maxwell") }
func FuzzCanal(f *testing.F)    { fuzzReader(f, "canal") }
func FuzzDebezium(f *testing.F) { fuzzReader(f, "debezium") }
func FuzzJSON(f *testing.F)     { fuzzReader(f, "json") }

// corrupt removes, repeats or overwrites a few bytes of text.
func corrupt(rng *rand.Rand, text []byte) []byte {
	if len(text) == 0 {
		return text
	}
	const noise = "{}[]\",:\\ 01nx\xff"
	from := rng.IntN(len(text))
	to := min(len(text), from+rng.IntN(12))
	middle := [][]byte{nil, bytes.Repeat(text[from:to], 2), {noise[rng.IntN(len(noise))]}}[rng.IntN(3)]
	return bytes.Join([][]byte{text[:from], middle, text[to:]}, nil)
}

func TestDamagedMessagesReadAsEncodingJSONReadsThem(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	for _, format := range Names() {
		used := newTestReader(t, format)
		for _, rec := range seedRecords(t, format) {
			for range 30 {
				checkRead(t, format, used, rec.key, corrupt(rng, rec.value))
				checkRead(t, format, used, corrupt(rng, rec.key), rec.value)
			}
		}
	}
}

func TestOtherProjectsSamplesAreRead(t *testing.T) {
	dir := os.Getenv("SHUNT_PUBLIC_SAMPLES")
	if dir == "" {
		t.Skip("SHUNT_PUBLIC_SAMPLES is not set")
	}
	for _, format := range cdcFormats {
		paths, _ := filepath.Glob(filepath.Join(dir, format, "*.txt"))
		if len(paths) == 0 {
			t.Fatalf("no %s samples in %s", format, dir)
		}
		r := newTestReader(t, format)
		for _, path := range paths {
			for i, line := range readLines(t, path) {
				_, control, err := r.Read(nil, line)
				if isDDL := string(decode[object](line)["isDdl"]) == "true"; err != nil || isDDL != (control != "") {
					t.Errorf("%s, message %d: control %q, error %v", path, i+1, control, err)
				}
				checkRead(t, format, r, nil, line)
			}
		}
	}
}
