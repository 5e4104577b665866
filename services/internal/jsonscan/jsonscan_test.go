package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestErrorsNameTheCauseAndTheOffset(t *testing.T) {
	for text, want := range map[string]Error{
		``:                 {"the text is empty", 0},
		` `:                {"the text ends too early", 1},
		`{"a":"b`:          {"the text ends too early", 7},
		`{"a":[1]`:         {"the text ends too early", 8},
		`[1,]`:             {causes[badValue], 3},
		`[nul]`:            {causes[badValue], 1},
		`{"a":1,}`:         {causes[badName], 7},
		`{,"a":1}`:         {causes[badName], 1},
		`{"a" 1}`:          {causes[badColon], 5},
		`[1}`:              {causes[badComma], 2},
		`[01]`:             {causes[badComma], 2},
		"[1\x00]":          {causes[badComma], 2},
		`[1.e3]`:           {causes[badNumber], 3},
		`[-]`:              {causes[badNumber], 2},
		`"a\x"`:            {causes[badEscape], 2},
		`"\u12g4"`:         {causes[badEscape], 1},
		"\"a\nb\"":         {causes[badControl], 2},
		"\"\xed\xa0\x80\"": {causes[badUTF8], 1},
		"{\"\xc0\xaf\":1}": {causes[badUTF8], 2},
		`{} {}`:            {causes[trailingContent], 3},
	} {
		var got *Error
		if err := Validate([]byte(text)); !errors.As(err, &got) || *got != want {
			t.Errorf("%q: got %v, want %v", text, err, &want)
		}
		checkAgainstEncodingJSON(t, []byte(text))
	}
}

func TestNestingIsLimited(t *testing.T) {
	for _, pair := range [][2]string{{"[", "]"}, {`{"a":`, "}"}} {
		for depth, valid := range map[int]bool{MaxDepth: true, MaxDepth + 1: false, 100000: false} {
			text := []byte(strings.Repeat(pair[0], depth) + "1" + strings.Repeat(pair[1], depth))
			for _, levels := range []int{0, 1, MaxDepth, depth} {
				if _, err := decodeWithScanner(text, levels); (err == nil) != valid {
					t.Errorf("depth %d, %d levels entered: %v", depth, levels, err)
				}
			}
		}
	}
}

// The code that tests eight bytes at once must give the same result for a byte at every offset
// within a word, and near the end of the text.
func TestEveryByteIsCheckedAtEveryOffset(t *testing.T) {
	for _, frame := range []string{`["aaaaaaaaaaaaaaaaaaa"]`, `{"aaaaaaaaaaaaaaaaaaa":1}`, `[1111111111111111111,1]`, `["茶é🍵한\n\u00e9aaaaaaaa"]`,
		`"` + strings.Repeat("é茶 a🍵", 7) + `"`} {
		for i := range len(frame) {
			for c := range 256 {
				text := []byte(frame)
				text[i] = byte(c)
				checkAgainstEncodingJSON(t, text)
			}
		}
	}
}

func TestLookupFindsTheFirstOfARepeatedName(t *testing.T) {
	object := []byte(`{"x":{"id":0},"s":"\"id\":0","\u0069d":1,"id":2,"a\\n":3}`)
	for name, want := range map[string]string{"id": "1", "i": "", "idx": "", `a\n`: "3", `a\\n`: "", "a\n": ""} {
		if got := Lookup(object, name); string(got) != want {
			t.Errorf("%q: got %s, want %s", name, got, want)
		}
	}
}

func TestIntTakesOnlyIntegersThatFit(t *testing.T) {
	for token, want := range map[string]string{
		"-9223372036854775808": "-9223372036854775808 true", "9007199254740993": "9007199254740993 true",
		"9223372036854775808": "0 false", "1.0": "0 false", `"1"`: "0 false", "": "0 false",
	} {
		if got := fmt.Sprint(Int([]byte(token))); got != want {
			t.Errorf("%s: got %s, want %s", token, got, want)
		}
	}
}

// decodeToken decodes a token into Go values, using the functions that do not validate.
func decodeToken(token []byte) any {
	switch KindOf(token) {
	case Object:
		m := map[string]any{}
		for name, value := range Members(token) {
			m[string(AppendText(nil, name))] = decodeToken(value)
		}
		return m
	case Array:
		list := []any{}
		for value := range Elements(token) {
			list = append(list, decodeToken(value))
		}
		return list
	case String:
		return string(Text(token, new([]byte)))
	case Number:
		return json.Number(token)
	}
	return map[string]any{"true": true, "false": false}[string(token)]
}

// decodeWithScanner decodes a text into Go values. The Scanner enters the given number of levels,
// and decodeToken decodes the deeper values.
func decodeWithScanner(text []byte, levels int) (any, error) {
	var s Scanner
	var walk func(levels int) any
	walk = func(levels int) any {
		switch {
		case levels > 0 && s.Enter(Object):
			m := map[string]any{}
			for s.Member() {
				name := string(s.Name())
				m[name] = walk(levels - 1)
			}
			return m
		case levels > 0 && s.Enter(Array):
			list := []any{}
			for s.Element() {
				list = append(list, walk(levels-1))
			}
			return list
		}
		return decodeToken(s.Value())
	}
	s.Reset(text)
	value := walk(levels)
	return value, s.Finish()
}

// checkAgainstEncodingJSON compares the package's results for text with those of encoding/json.
func checkAgainstEncodingJSON(t *testing.T, text []byte) {
	t.Helper()
	checkQuoting(t, text)
	decodeToken(text) // must not panic, whatever the text
	Lookup(text, "a")
	err := Validate(text)
	if (err == nil) != (json.Valid(text) && utf8.Valid(text)) && bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= MaxDepth {
		t.Fatalf("%q: got %v", text, err)
	}
	var want any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decodeErr := decoder.Decode(&want); err == nil && decodeErr != nil {
		t.Fatalf("%q: %v", text, decodeErr)
	}
	for _, levels := range []int{0, 1, 2, MaxDepth + 1} {
		got, scanErr := decodeWithScanner(text, levels)
		if !reflect.DeepEqual(scanErr, err) || err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("%q, %d levels entered: got %v, %v; want %v, %v", text, levels, got, scanErr, want, err)
		}
	}
	checkIndex(t, text, err)
	if s, ok := want.(string); ok && err == nil {
		if token := bytes.TrimSpace(text); !Equal(token, s) || Equal(token, s+"a") || s != "" && Equal(token, s[:len(s)-1]) {
			t.Fatalf("Equal is wrong about %q", text)
		}
	}
}

// checkIndex checks that reading with an index gives the same results as reading without an index.
func checkIndex(t *testing.T, text []byte, want error) {
	t.Helper()
	var s Scanner
	var ix Index
	s.Reset(text)
	token := s.IndexedValue(&ix)
	if err := s.Finish(); !reflect.DeepEqual(err, want) {
		t.Fatalf("%q with an index: got %v, want %v", text, err, want)
	}
	list := func(ix *Index, object []byte) (all []string) {
		for name, value := range ix.Members(object) {
			all = append(all, string(name), string(value), string(LookupIn(ix, object, AppendText(nil, name))), string(LookupIn(ix, value, "a")))
		}
		return all
	}
	if got, want := list(&ix, token), list(nil, token); !reflect.DeepEqual(got, want) || KindOf(token) == Object && ix.covers(token) != (len(want) <= 4*maxIndexed) {
		t.Fatalf("%q: the index gives %q, want %q", text, got, want)
	}
}

func TestAnObjectTooWideForTheIndexIsStillRead(t *testing.T) {
	for _, width := range []int{maxIndexed, maxIndexed + 1} {
		text := "{"
		for i := range width {
			text += fmt.Sprintf(`"c%d":%[1]d,`, i)
		}
		checkAgainstEncodingJSON(t, []byte(strings.TrimSuffix(text, ",")+"}"))
	}
}

func checkQuoting(t *testing.T, text []byte) {
	t.Helper()
	var got string
	token := AppendQuoted(nil, text)
	if err := json.Unmarshal(token, &got); err != nil || !utf8.Valid(token) || got != string([]rune(string(text))) || !Equal(token, got) {
		t.Fatalf("%q was quoted as %s: %v", text, token, err)
	}
}

func pick(rng *rand.Rand, choices ...string) string { return choices[rng.IntN(len(choices))] }

func randomString(rng *rand.Rand) string {
	s := `"`
	for range rng.IntN(6) {
		s += pick(rng, "a", "plain text", "é", "茶", "🍵", "\uFFFD", `\"`, `\\`, `\/`, `\n`, `\u0000`, `\uD83C`, `\udf75`, `\u8868`, "},]:")
	}
	return s + `"`
}

func randomJSON(rng *rand.Rand, depth int) string {
	space := func() string { return pick(rng, "", "", "", " ", "\r\n\t") }
	kind := rng.IntN(2 + min(depth, 2))
	switch kind {
	case 0:
		return space() + randomString(rng) + space()
	case 1:
		return space() + pick(rng, "null", "true", "false", "0", "-0.10", "7", "1234567890123456789012", "1E+5", "59.90e-1") + space()
	}
	items := make([]string, rng.IntN(5))
	for i := range items {
		if items[i] = randomJSON(rng, depth-1); kind == 2 {
			items[i] = space() + randomString(rng) + space() + ":" + items[i]
		}
	}
	brackets := [...]string{2: "{}", 3: "[]"}[kind]
	return brackets[:1] + strings.Join(items, ",") + space() + brackets[1:]
}

func TestRandomTextsReadAsEncodingJSONReadsThem(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text := randomJSON(rng, 4)
		i := rng.IntN(len(text))
		checkAgainstEncodingJSON(t, []byte(text))
		checkAgainstEncodingJSON(t, []byte(text[:i]))
		checkAgainstEncodingJSON(t, []byte(text[:i]+pick(rng, "", ",", ":", `"`, `\`, "{", "}", "[", "]", "0", ".", "e", "\xe8")+text[i+rng.IntN(2):]))
	}
}

func FuzzScan(f *testing.F) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 30 {
		f.Add([]byte(randomJSON(rng, 3)))
	}
	f.Fuzz(checkAgainstEncodingJSON)
}

var sampleRow = []byte(`{"id":100234,"consignee":"王小明","consignee_tel":"13800138000","total_amount":259.90,"order_status":"1001",` +
	`"user_id":4711,"payment_way":null,"delivery_address":"第12大街第7号楼3单元","order_comment":"leave it at the \"front\" desk",` +
	`"out_trade_no":"483920174659283","tags":["gift",{"wrap":true}],"create_time":"2026-01-01 10:15:00","province_id":17}`)

func TestReadingAllocatesNothing(t *testing.T) {
	var scratch []byte
	if n := testing.AllocsPerRun(10, func() {
		scratch = scratch[:0]
		if _, ok := Int(Lookup(sampleRow, []byte("province_id"))); !ok || Validate(sampleRow) != nil {
			t.Fatal("misread")
		}
		for name, value := range Members(sampleRow) {
			scratch = AppendQuoted(scratch, Text(value, &scratch))
			for range Elements(value) {
				scratch = AppendText(scratch, name)
			}
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkValidate(b *testing.B) {
	b.SetBytes(int64(len(sampleRow)))
	for b.Loop() {
		if err := Validate(sampleRow); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkLookupLastMember(b *testing.B) {
	b.SetBytes(int64(len(sampleRow)))
	for b.Loop() {
		Lookup(sampleRow, "province_id")
	}
}
