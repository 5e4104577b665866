package expr

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

func compileWithRow(t *testing.T, source, row string, unavailable ...string) (*Expr, *Vars) {
	t.Helper()
	var env Env
	variable := env.Declare("row", jsonscan.Absent)
	x, err := env.Compile(source, "row")
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	vars := env.NewVars()
	vars.Set(variable, []byte(row), unavailable...)
	return x, vars
}

// result returns the expression's result as JSON, or "error: " and the error's text.
func result(x *Expr, vars *Vars) string {
	token, err := x.JSON(vars, new([]byte))
	if err != nil {
		return "error: " + err.Error()
	}
	return string(token)
}

// checkResults evaluates each expression in cases on row, and compares the result with the expected
// text. An expected error needs to match only the start of the actual error.
func checkResults(t *testing.T, row string, textual bool, cases map[string]string) {
	t.Helper()
	for source, want := range cases {
		x, vars := compileWithRow(t, source, row)
		vars.Textual = textual
		if got := result(x, vars); got != want && (!strings.HasPrefix(want, "error") || !strings.HasPrefix(got, want)) {
			t.Errorf("%s\n got %s\nwant %s", source, got, want)
		}
	}
}

func TestNumbersAreExact(t *testing.T) {
	checkResults(t, `{"big":9007199254740993,"huge":18446744073709551615,"price":1.10,"zero":0E-10,"n":7,"bomb":1e999999999,"中":0.1}`, false, map[string]string{
		`row.big == 9007199254740992`:                              `false`,
		`row.big == 9007199254740993`:                              `true`,
		`row.big == 9007199254740992.0`:                            `false`,
		`row.big == 9007199254740993.0`:                            `true`,
		`row.huge == 18446744073709551615u`:                        `true`,
		`row.huge > decimal("18446744073709551614")`:               `true`,
		`row.huge + 1`:                                             `18446744073709551616`,
		`row.big * row.big`:                                        `81129638414606699710187514626049`,
		`row.price`:                                                `1.10`,
		`true ? row.price : 0`:                                     `1.10`,
		`[row.price, row.zero, 2.50, -0.10, - 1.0, .5, 1e3]`:       `[1.10,0E-10,2.50,-0.10,-1.0,0.5,1000]`,
		`row.price * 3`:                                            `3.30`,
		`row.price == 1.1 && row.zero == 0`:                        `true`,
		"row['中'] + 0.20 == 0.3 &&\n 0.10000000000000000001 > 0.1": `true`,
		`row.n / 2`:             `3.5`,
		`700 / row.n`:           `100`,
		`int(row.n / 2)`:        `3`,
		`row.n % 4`:             `3`,
		`-row.price`:            `-1.10`,
		`string(row.price)`:     `"1.10"`,
		`row.price in [1, 1.1]`: `true`,
		`[row.n] == [7.0]`:      `true`,
		`row.n / 0`:             `error: divides by zero`,
		`row.bomb + 1`:          `error: a number has more than 1000 digits`,
		`double("NaN")`:         `error`,
	})
}

func TestTextThatSpellsANumberIsThatNumber(t *testing.T) {
	checkResults(t, `{"status":"1","ten":"10","nine":"9","price":"59.90","name":"ann","day":"2026-01-02"}`, true, map[string]string{
		`row.status == 1`:             `true`,
		`row.status == "1"`:           `true`,
		`row.status == true`:          `true`,
		`row.status in [2, 1]`:        `true`,
		`row.name == 1`:               `false`,
		`row.price > 9`:               `true`,
		`row.ten > row.nine`:          `true`,
		`row.day < "2026-02-01"`:      `true`,
		`row.price * row.ten`:         `599.00`,
		`row.ten + 1`:                 `11`,
		`int(row.price)`:              `59`,
		`decimal(row.ten) + row.nine`: `19`,
		`string(row.ten) + row.nine`:  `"109"`,
		`row.name + row.ten`:          `"ann10"`,
		`row.ten + row.nine`:          `error: the source sends numbers as text`,
		`row.name > 1`:                `error: cannot order string and int`,
	})
}

func TestAbsentAndNull(t *testing.T) {
	checkResults(t, `{"none":null,"a":{"b":[1, 2],"s":"\u00e9"}}`, false, map[string]string{
		`row.gone`:                     ``,
		`row.gone.deeper`:              ``,
		`row.?gone`:                    ``,
		`row.none`:                     `null`,
		`row.a["s"]`:                   `"\u00e9"`,
		`row.?gone.orValue(5)`:         `5`,
		`has(row.none)`:                `true`,
		`has(row.gone.deeper)`:         `false`,
		`has(row.none.deeper)`:         `false`,
		`has(row.a.b.c)`:               `false`,
		`row.none == null`:             `true`,
		`row.a == null`:                `false`,
		`row.none > 1 || row.none < 1`: `false`,
		`row.none + 1`:                 `null`,
		`row.gone == 1`:                `error: "gone" is absent`,
		`row.a.b.map(n, n * 2)`:        `[2,4]`,
		`row.a.b.exists_one(n, n > 1)`: `true`,
		`row.a.map(name, name)`:        `["b","s"]`,
		`{"z": row.a, "k": size(row)}`: `{"k":2,"z":{"b":[1, 2],"s":"\u00e9"}}`,
		`row.a.s.upperAscii() + "\n"`:  `"é\n"`,
		`timestamp(60) - timestamp(0)`: `"60s"`,
	})
}

func TestErrorsHoldNoValues(t *testing.T) {
	for _, source := range []string{
		`row[row.s] == 1`, `int(row.s)`, `timestamp(row.s)`, `duration(row.s)`, `"x".matches(row.s + "(")`,
		`row.s * 2`, `row.s.substring(4242)`, `[1][row.n]`, `timestamp(0).getHours(row.s)`, `decimal(row.s)`,
	} {
		got := result(compileWithRow(t, source, `{"s":"SECRET","n":4242}`))
		if !strings.HasPrefix(got, "error") || strings.Contains(got, "SECRET") || strings.Contains(got, "4242") {
			t.Errorf("%s gave %s", source, got)
		}
	}
}

func TestNothingIsComputedFromAPlaceholder(t *testing.T) {
	const row = `{"id":1,"body":"__debezium_unavailable_value"}`
	for _, source := range []string{
		`row.body == "x"`, `row.body != null`, `size(row.body)`, `row.body.inner`, `has(row.body.inner)`,
		`[row]`, `row == {"id": 1, "body": ""}`, `row.exists(name, row[name] == "x")`, `row.?body.orValue("")`,
	} {
		x, vars := compileWithRow(t, source, row, "body")
		_, err := x.JSON(vars, new([]byte))
		if x.IsCondition() {
			_, err = x.Test(vars)
		}
		if own, ok := errors.AsType[*Error](err); !ok || !own.Unavailable {
			t.Errorf("%s gave %v", source, err)
		}
	}
	if got := result(compileWithRow(t, `has(row.body) && row.id == 1`, row, "body")); got != "true" {
		t.Errorf("other columns gave %s", got)
	}
}

func TestCostIsLimited(t *testing.T) {
	checkResults(t, `{"s":"0123456789","a":[`+strings.Repeat("1,", 999)+`1]}`, false, map[string]string{
		`size(row.a.map(x, x + 1))`:                          `1000`,
		`row.a.all(x, row.a.all(y, row.a.all(z, x == z)))`:   `error: costs more than`,
		`[row.s]` + strings.Repeat(`.map(s, s + s)`, 40):     `error: costs more than`,
		`[row.a]` + strings.Repeat(`.map(a, a + a)`, 40):     `error: costs more than`,
		`[row.s]` + strings.Repeat(`.map(a, [a, a, a])`, 40): `error: makes a value larger`,
	})
}

func TestTextIsMeasuredBeforeItIsMade(t *testing.T) {
	const tooLarge = `error: makes a value larger`
	checkResults(t, `{"s":"a-b-c","long":"`+strings.Repeat("x", 100_000)+`","a":[`+strings.Repeat(`"1",`, 999)+`"1"]}`, false, map[string]string{
		`row.s.replace("-", "+")`:                     `"a+b+c"`,
		`row.s.replace("-", "", 1)`:                   `"ab-c"`,
		`row.s.replace("", ".", 2)`:                   `".a.-b-c"`,
		`row.s.split("-").join()`:                     `"abc"`,
		`row.s.split("-").join(", ")`:                 `"a, b, c"`,
		`"%s=%d".format([row.s, 1])`:                  `"a-b-c=1"`,
		`"%.2f".format([double(1.10)])`:               `"1.10"`,
		`row.s.replace("-", 1)`:                       `error: replace() needs`,
		`size(row.long.replace("x", row.long))`:       tooLarge,
		`size(row.a.join(row.long))`:                  tooLarge,
		`size("%s".format([row.a.map(x, row.long)]))`: tooLarge,
	})
}

func TestColumnsServeAsBooleans(t *testing.T) {
	checkResults(t, `{"on":1,"off":"0","none":null,"two":2,"tags":[{"on":0},{"on":1}]}`, false, map[string]string{
		`!row.off`:                     `true`,
		`!row.none`:                    `true`,
		`row.on && row.two > 0`:        `true`,
		`row.off || row.none`:          `false`,
		`row.on ? "y" : "n"`:           `"y"`,
		`row.tags.exists(t, t.on)`:     `true`,
		`row.tags.all(t, t.on)`:        `false`,
		`row.tags.filter(t, t.on)`:     `[{"on":1}]`,
		`row.?gone.orValue(0) || true`: `true`,
		`!row.two`:                     `error: a value of type int is used as true or false`,
	})
}

func TestMistakesAreFoundWhenCompiling(t *testing.T) {
	for source, want := range map[string]string{
		`row.a ==`:                 "Syntax error",
		`rwo.a == 1`:               "undeclared reference to 'rwo'; the variables are row",
		`has(rwo.a)`:               "undeclared reference to 'rwo'",
		`row.a.matches("(")`:       "error parsing regexp",
		`nope(1)`:                  "undeclared reference to 'nope'",
		strings.Repeat("(", 2000):  "recursion",
		strings.Repeat("1+", 6000): "size exceeds limit",
	} {
		var env Env
		env.Declare("row", jsonscan.Absent)
		if _, err := env.Compile(source, "row"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", source, err, want)
		}
	}
}

func TestFastPathsAgreeWithTheInterpreter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var condition func(depth int) string
	condition = func(depth int) string {
		path := pick("row.a", "row.b", "row.a.c")
		literal := func() string { return pick("1", "0", "-1", "10", `"1"`, `"x"`, `""`, `"true"`, "null") }
		if depth == 0 {
			return pick("has("+path+")", path+" == "+literal(), path+" != "+literal(), path+" in ["+literal()+","+literal()+"]")
		}
		return pick("!", "") + "(" + condition(depth-1) + pick(" && ", " || ") + condition(random.IntN(depth)) + ")"
	}
	value := func() string {
		return pick(`1`, `"1"`, `1.0`, `"01"`, `-1`, `0`, `-0`, `1e1`, `"\u0031"`, `"\"1\""`, `"x"`, `""`, `true`, `null`, `[]`, `{"c":1}`, `{"c":null}`)
	}
	decidedCount := 0
	for range 300 {
		source := condition(random.IntN(3))
		x, vars := compileWithRow(t, source, "{}")
		for range 40 {
			row := fmt.Sprintf(`{%q:%s, %q : %s}`, pick("a", "a", "z"), value(), pick("b", "b", "a"), value())
			vars.Set(vars.env.variables["row"], []byte(row))
			if quick, decided := x.fastPath(vars); decided {
				decidedCount++
				if slow := result(x, vars); slow != fmt.Sprint(quick) {
					t.Fatalf("%s on %s: shortcut %v, interpreter %s", source, row, quick, slow)
				}
			}
		}
	}
	if decidedCount < 3000 {
		t.Errorf("shortcuts decided only %d cases", decidedCount)
	}
}
