package format

import (
	"encoding/base64"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const (
	placeholderToken = `"__debezium_unavailable_value"`
	largeValue       = "a value that is long enough to be stored out of line"
)

func postgresMessage(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":"postgresql","db":"d","schema":"s","table":"t"},"op":%q}`, before, after, op)
}

func withSchema(schema, payload string) string {
	return `{"schema":` + schema + `,"payload":` + payload + `}`
}

// envelopeSchema returns the schema of an envelope whose rows have the given column schemas.
func envelopeSchema(columns string) string {
	return fmt.Sprintf(`{"type":"struct","fields":[{"type":"struct","fields":[%[1]s],"name":"t.Value","field":"before"},`+
		`{"type":"struct","fields":[%[1]s],"name":"t.Value","field":"after"}]}`, columns)
}

func decimalField(name string, scale int) string {
	return fmt.Sprintf(`{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"%d"},"field":%q}`, scale, name)
}

const variableField = `{"type":"struct","fields":[{"type":"int32","field":"scale"},{"type":"bytes","field":"value"}],` +
	`"name":"io.debezium.data.VariableScaleDecimal","field":"n"}`

func arrayField(items string) string { return `{"type":"array","items":` + items + `,"field":"n"}` }

func insertWith(columns, row string) string {
	return withSchema(envelopeSchema(columns), postgresMessage("c", "null", row))
}

func readOneChange(t *testing.T, r Reader, key []byte, value string) *Change {
	t.Helper()
	changes, control, err := r.Read(key, []byte(value))
	if len(changes) != 1 {
		t.Fatalf("%.300s: got %d changes, control %q, error %v", value, len(changes), control, err)
	}
	return &changes[0]
}

// encodeDecimal returns a base64 string with the bytes of Java's BigInteger.toByteArray. For some
// numbers it adds a redundant sign byte.
func encodeDecimal(n *big.Int) string {
	size := n.BitLen()/8 + 1
	wrapped := new(big.Int).Mod(n, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	return `"` + base64.StdEncoding.EncodeToString(wrapped.FillBytes(make([]byte, size))) + `"`
}

func TestDecimalsBecomeExactNumbers(t *testing.T) {
	r := newTestReader(t, "debezium")
	for _, c := range []struct{ field, value, want string }{
		{decimalField("n", 2), `"F2Y="`, `59.90`},
		{decimalField("n", 2), `"6Jo="`, `-59.90`},
		{decimalField("n", 2), `"AA=="`, `0.00`},
		{decimalField("n", 4), `"/w=="`, `-0.0001`},
		{decimalField("n", 4), `"\/w=="`, `-0.0001`},
		{decimalField("n", 0), `"gA=="`, `-128`},
		{decimalField("n", 0), `"AP//////////"`, `18446744073709551615`},
		{decimalField("n", 10), `"AY7pD/bDc+DuTj8K0g=="`, `12345678901234567890.1234567890`},
		{decimalField("n", -2), `"DA=="`, `1200`},
		{decimalField("n", -2), `"AA=="`, `0`},
		{decimalField("n", 1000), `"DA=="`, `12E-1000`},
		{decimalField("n", -1000), `"DA=="`, `12E1000`},
		{decimalField("n", 2), `null`, `null`},
		{decimalField("n", 2), `59.90`, `59.90`},
		{`{"type":"bytes","field":"n"}`, `"F2Y="`, `"F2Y="`},
		{variableField, `{"scale":3,"value":"F2Y="}`, `5.990`},
		{arrayField(decimalField("", 2)), `["F2Y=", null ,"AQ=="]`, `[59.90, null ,0.01]`},
		{arrayField(variableField), `[{"value":"F2Y=","scale":1}]`, `[599.0]`},
		{`{"type":"struct","fields":[` + decimalField("x", 1) + `],"field":"n"}`, `{"n":"AQ==","\u0078":"AQ=="}`, `{"n":"AQ==","\u0078":0.1}`},
	} {
		row := func(value string) string { return `{ "a":"F2Y=", "n" : ` + value + ` ,"z":1.10}` }
		schema := envelopeSchema(c.field)
		update := readOneChange(t, r, nil, withSchema(schema, postgresMessage("u", row(c.value), row(c.value))))
		if string(update.Row) != row(c.want) || string(update.Old) != row(c.want) {
			t.Errorf("%s: got row %s and old %s, want %s", c.value, update.Row, update.Old, c.want)
		}
		removed := readOneChange(t, r, nil, `{"payload":`+postgresMessage("d", row(c.value), "null")+`,"schema":`+schema+`}`)
		if string(removed.Row) != row(c.want) {
			t.Errorf("%s: got deleted row %s, want %s", c.value, removed.Row, c.want)
		}
	}
}

func TestRandomDecimalsKeepTheirValue(t *testing.T) {
	r, rng := newTestReader(t, "debezium"), rand.New(rand.NewPCG(3, 4))
	for range 3000 {
		n := big.NewInt(rng.Int64N(2000) - 1000)
		n.Mul(n, new(big.Int).Exp(big.NewInt(2+rng.Int64N(9)), big.NewInt(rng.Int64N(80)), nil))
		n.Add(n, big.NewInt(rng.Int64N(3)-1))
		scale := rng.IntN(160) - 60
		row := readOneChange(t, r, nil, insertWith(decimalField("n", scale), `{"n":`+encodeDecimal(n)+`}`)).Row
		got, ok := new(big.Rat).SetString(string(row[5 : len(row)-1]))
		want, _ := new(big.Rat).SetString(fmt.Sprintf("%ve%d", n, -scale))
		if !ok || got.Cmp(want) != 0 || !isObject(row) {
			t.Fatalf("%v with scale %d became %s", n, scale, row)
		}
	}
}

func TestUnreadableDecimalsAreRefused(t *testing.T) {
	r := newTestReader(t, "debezium")
	huge := encodeDecimal(new(big.Int).Lsh(big.NewInt(1), 8*maxDecimalBytes))
	for _, c := range []struct{ field, value, want string }{
		{decimalField("n", 2), `"59.90"`, `column "n": the decimal is not a number in base64`},
		{decimalField("n", 2), `""`, "base64"},
		{decimalField("n", 2), `true`, "base64"},
		{decimalField("n", 2), huge, "longer than 4096 bytes"},
		{decimalField("n", maxScale+1), `"AQ=="`, "scale"},
		{variableField, `{"scale":-2000000000,"value":"AQ=="}`, "scale"},
		{variableField, `{"value":"AQ=="}`, "scale"},
		{variableField, `{"scale":1}`, "base64"},
		{`{"name":"org.apache.kafka.connect.data.Decimal","field":"n"}`, `"AQ=="`, "no scale"},
		{`7`, `"AQ=="`, "not a Kafka Connect schema"},
	} {
		for range 2 { // the second time from the cache
			_, _, err := r.Read(nil, []byte(insertWith(c.field, `{"n":`+c.value+`}`)))
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%.40s: got %v, want %q", c.value, err, c.want)
			}
		}
	}
}

func TestDecimalKeyIsReadableWithASchemaOnEitherSide(t *testing.T) {
	r := newTestReader(t, "debezium")
	bareKey, bareValue := `{"id":"AP8="}`, postgresMessage("u", `{"id":"AP8="}`, `{"id":"AP8=","n":1}`)
	wrappedKey := withSchema(`{"type":"struct","fields":[`+decimalField("id", 0)+`]}`, bareKey)
	wrappedValue := withSchema(envelopeSchema(decimalField("id", 0)), bareValue)
	for _, pair := range [][2]string{{wrappedKey, wrappedValue}, {wrappedKey, bareValue}, {bareKey, wrappedValue}} {
		c := readOneChange(t, r, []byte(pair[0]), pair[1])
		if got := describeKey(c); got != "id=255" || string(c.Old) != `{"id":255}` || string(c.Row) != `{"id":255,"n":1}` {
			t.Errorf("got key %s, row %s, old %s", got, c.Row, c.Old)
		}
	}
}

func TestSchemaCacheIsBoundedAndNeverMixesSchemasUp(t *testing.T) {
	r, rng := newTestReader(t, "debezium"), rand.New(rand.NewPCG(5, 6))
	padding := `{"doc":"` + strings.Repeat("x", maxSchemaBytes/100) + `"},`
	for range 200 {
		scale := 100 + rng.IntN(80)
		row := readOneChange(t, r, nil, insertWith(padding+decimalField("n", scale), `{"n":"AQ=="}`)).Row
		if want := fmt.Sprintf(`{"n":1E-%d}`, scale); string(row) != want {
			t.Fatalf("got %s, want %s", row, want)
		}
	}
	held := 0
	for _, e := range r.(*debeziumReader).schemas.entries {
		held += len(e.text)
	}
	if held > maxSchemaBytes || held < maxSchemaBytes/2 {
		t.Errorf("the cache holds %d bytes", held)
	}
}

// placeholderArray returns a JSON array with one element for each byte of the default placeholder.
func placeholderArray(element func(b int64) string) string {
	var parts []string
	for _, b := range []byte(DefaultPlaceholder) {
		parts = append(parts, element(int64(b)))
	}
	return "[" + strings.Join(parts, ",") + "]"
}

func TestPlaceholderIsFoundInEveryShape(t *testing.T) {
	const binary = `"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`
	integers := placeholderArray(func(b int64) string { return fmt.Sprint(b) })
	decimals := placeholderArray(func(b int64) string { return encodeDecimal(big.NewInt(100 * b)) })
	r := newTestReader(t, "debezium")
	for value, want := range map[string]bool{
		placeholderToken:                                      true,
		binary:                                                true,
		`"\u005f_debezium_unavailable_value"`:                 true,
		`[` + placeholderToken + `]`:                          true,
		`[ ` + binary + ` ]`:                                  true,
		`["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]`:            true,
		`{` + placeholderToken + `:` + placeholderToken + `}`: true,
		fmt.Sprintf("%q", `{`+placeholderToken+`:`+placeholderToken+`}`): true,
		integers: true,
		decimals: true,
		placeholderArray(func(b int64) string { return fmt.Sprint(b, ".0") }):                                        true,
		placeholderArray(func(b int64) string { return `{"scale":0,"value":` + encodeDecimal(big.NewInt(b)) + `}` }): true,
		placeholderArray(func(b int64) string { return fmt.Sprint(b, ".5") }):                                        false,
		placeholderArray(func(b int64) string { return fmt.Sprint(b, "0") }):                                         false,
		strings.Replace(integers, "]", ",1]", 1):                                                                     false,
		strings.Replace(integers, ",101]", "]", 1):                                                                   false,
		`"__debezium_unavailable_value!"`:                                                                            false,
		`[` + placeholderToken + `,` + placeholderToken + `]`:                                                        false,
		`{"note":` + placeholderToken + `}`:                                                                          false,
		`"` + largeValue + `"`:                                                                                       false,
	} {
		for _, op := range []string{"u", "c"} {
			row := `{"id":1,"n":` + value + `}`
			c := readOneChange(t, r, nil, postgresMessage(op, "null", row))
			if slices.Equal(c.Unavailable, []string{"n"}) != want || string(c.Row) != row {
				t.Errorf("%s: got %q in %s", value, c.Unavailable, c.Row)
			}
		}
	}
	for field, value := range map[string]string{arrayField(decimalField("", 2)): decimals, decimalField("n", 2): binary} {
		row := `{"n":` + value + `}`
		if c := readOneChange(t, r, nil, insertWith(field, row)); len(c.Unavailable) != 1 || string(c.Row) != row {
			t.Errorf("a decimal column's placeholder gave %q in %s", c.Unavailable, c.Row)
		}
	}
}

func TestPlaceholderIsFilledOnlyFromARealValue(t *testing.T) {
	r := newTestReader(t, "debezium")
	row := func(a, b string) string { return `{"id":1,"a":` + a + `,"b":` + b + `}` }
	for _, notReal := range []string{`null`, `""`, `[]`, `"a default"`, placeholderToken} {
		c := readOneChange(t, r, nil, postgresMessage("u", row(`"`+largeValue+`"`, notReal), row(placeholderToken, placeholderToken)))
		if string(c.Row) != row(`"`+largeValue+`"`, placeholderToken) || !slices.Equal(c.Unavailable, []string{"b"}) {
			t.Errorf("before %s: got %q in %s", notReal, c.Unavailable, c.Row)
		}
	}
	if c := readOneChange(t, r, nil, postgresMessage("u", `{"other":"`+largeValue+`"}`, `{"a":`+placeholderToken+`}`)); len(c.Unavailable) != 1 {
		t.Errorf("filled from another column: %s", c.Row)
	}
	numbers := `["F2Y=","F2Y=","F2Y=","F2Y="]`
	c := readOneChange(t, r, nil, withSchema(envelopeSchema(arrayField(decimalField("", 2))), postgresMessage("u", `{"n":`+numbers+`}`, `{"n":[`+placeholderToken+`]}`)))
	if string(c.Row) != `{"n":[59.90,59.90,59.90,59.90]}` || c.Unavailable != nil {
		t.Errorf("got %q in %s", c.Unavailable, c.Row)
	}
}

func TestPlaceholderTextIsDataWhereRowsAreWhole(t *testing.T) {
	r, row := newTestReader(t, "debezium"), `{"a":`+placeholderToken+`}`
	for _, value := range []string{postgresMessage("r", "null", row), strings.Replace(postgresMessage("u", "null", row), "postgresql", "mysql", 1)} {
		if c := readOneChange(t, r, nil, value); c.Unavailable != nil {
			t.Errorf("%s: got %q", value, c.Unavailable)
		}
	}
}

func TestPlaceholderCanBeSet(t *testing.T) {
	for _, setting := range []string{"N/A", "hex:4e2f41"} {
		r, err := New("debezium", Options{Placeholder: setting})
		if err != nil {
			t.Fatal(err)
		}
		c := readOneChange(t, r, nil, postgresMessage("u", "null", `{"a":"N/A","b":`+placeholderToken+`,"c":"Ti9B","d":[78,47,65]}`))
		if !slices.Equal(c.Unavailable, []string{"a", "c", "d"}) {
			t.Errorf("%s: got %q", setting, c.Unavailable)
		}
	}
	if _, err := New("debezium", Options{Placeholder: "hex:zz"}); err == nil {
		t.Error("accepted a placeholder that is not hexadecimal")
	}
}
