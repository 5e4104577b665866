package template

import (
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/format"
)

func TestParseSaysWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"":               "is required",
		"a{b":            "has an unmatched {",
		"{row}":          "unknown placeholder {row}; expected {database}, {schema}, {table}, {TABLE}, {op}, {OP}, {pk} or {row.column}",
		"{item.a}":       "unknown placeholder {item.a}",
		"{date}":         "{date} is known only after first_seen",
		"{row.a}{row.b}": "needs a separator such as : after {row.a}",
		`{pk}\{row.b}`:   "needs a separator such as : after {pk}",
	} {
		if _, err := Parse(text, StoreKey, Scope{}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

// render parses a template, binds it to the table "A:b", and fills it in. It returns the text or the failure's detail.
func render(t *testing.T, text string, purpose Purpose, values Values) string {
	t.Helper()
	parsed, err := Parse(text, purpose, Scope{Item: true, Date: true})
	if err != nil {
		t.Fatal(err)
	}
	var r Renderer
	out, problem := r.Append(nil, parsed.Bind(Names{Table: "A:b", Op: format.Update}), &values)
	if problem != nil {
		return problem.Failure("setting").Detail
	}
	return string(out)
}

func TestThePurposeDecidesTheEscaping(t *testing.T) {
	values := Values{Change: &format.Change{Row: []byte(`{"a":"X:","b":"y:"}`)}, KeyColumns: []string{"a", "b"}}
	for purpose, want := range map[Purpose]string{
		StoreKey:      `{A\:b}U.X\::y:`,
		Header:        `{A:b}U.X\::y:`,
		Name:          `{A-u003Ab}U.X-u003A-u003Ay-u003A`,
		LowerCaseName: `{a-u003ab}u.x-u003a-u003ay-u003a`,
	} {
		if got := render(t, "{{{table}}}{OP}.{pk}", purpose, values); got != want {
			t.Errorf("purpose %d: got %s, want %s", purpose, got, want)
		}
	}
}

func TestAPlaceholderGivesItsValueOrAProblem(t *testing.T) {
	change := &format.Change{Row: []byte(`{"a":{"b":2},"none":null,"big":"?"}`), Old: []byte(`{"a":{"b":1}}`), Unavailable: []string{"big"}}
	values := Values{Change: change, Item: []byte(`{"k":"v"}`), Date: []byte(`"2026-03-01"`)}
	for text, want := range map[string]string{
		"{row.a.b}:{item.k}:{date}": "2:v:2026-03-01",
		"{row.none}":                `setting needs column "none", which is null`,
		"{item.other}":              `setting needs column "item.other", which is absent`,
		"{row.big}":                 `setting needs column "big", which the source left out as unchanged; give the table REPLICA IDENTITY FULL`,
	} {
		if got := render(t, text, StoreKey, values); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	if got := render(t, "{row.a.b}", StoreKey, Values{Change: change, Former: true}); got != "1" {
		t.Errorf("the former value is %s, want 1", got)
	}
}
