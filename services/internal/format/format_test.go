package format

import (
	"fmt"
	"strings"
	"testing"
)

func describeKey(c *Change) string {
	columns, state := c.Key()
	parts := []string{}
	for _, column := range columns {
		parts = append(parts, fmt.Sprintf("%s=%s", column.Name, column.Value))
	}
	return map[KeyState]string{KeyUnknown: "unknown", KeyNone: "none"}[state] + strings.Join(parts, " ")
}

func maxwellInsert(extra, row string) string {
	return `{"database":"d","table":"t","type":"insert",` + extra + `"data":` + row + `}`
}

func canalInsert(extra, rows string) string {
	return `{"database":"d","table":"t","type":"INSERT",` + extra + `"data":` + rows + `}`
}

func TestKeyIsSpelledAsInTheRow(t *testing.T) {
	const row = `{"qty":3,"LineNo":"a:2","orderId":7,"\u00c9t\u00e9":1,"schema":"s","payload":"p"}`
	maxwell, debezium := maxwellInsert("", row), postgresMessage("c", "null", row)
	tooMany := `"primary_key_columns":[` + strings.Repeat(`"qty",`, maxKeyColumns) + `"qty"],`
	readers := map[string]Reader{}
	for _, name := range Names() {
		readers[name] = newTestReader(t, name)
	}
	for _, c := range []struct{ format, key, value, want string }{
		{"maxwell", `{"database":"d","table":"t","pk.orderid":7,"pk.lineno":"a:2"}`, maxwell, `orderId=7 LineNo="a:2"`},
		{"maxwell", `["d","t",[{"orderid":7},{"lineno":"a:2"}]]`, maxwell, `orderId=7 LineNo="a:2"`},
		{"maxwell", `{"pk.order_id":7,"pk.\u00e9té":1}`, maxwell, `orderId=7 Été=1`},
		{"maxwell", `{"pk.a_b":2}`, maxwellInsert("", `{"ab":1,"A_B":2}`), `A_B=2`},
		{"maxwell", `{"pk.excluded":7}`, maxwell, `excluded=`},
		{"maxwell", `{"database":"d","table":"t","_uuid":"x"}`, maxwell, "none"},
		{"maxwell", `["d","t",[]]`, maxwell, "none"},
		{"maxwell", ``, maxwellInsert(`"primary_key_columns":["LineNo", "qty"],`, row), `LineNo="a:2" qty=3`},
		{"maxwell", ``, maxwellInsert(`"primaryKeyColumns":["order_id"],`, row), `orderId=7`},
		{"maxwell", ``, maxwellInsert(`"primary_key_columns":[],`, row), "none"},
		{"maxwell", ``, maxwellInsert(tooMany, row), "unknown"},
		{"maxwell", ``, maxwell, "unknown"},
		{"maxwell", `1001`, maxwell, "unknown"},
		{"maxwell", `{"id":1}`, maxwell, "unknown"},
		{"maxwell", `{"pk.qty":3`, maxwell, "unknown"},
		{"maxwell", `["d","t",[1]]`, maxwell, "unknown"},
		{"canal", ``, canalInsert(`"pkNames":["orderId","Été"],`, "["+row+"]"), `orderId=7 Été=1`},
		{"canal", ``, canalInsert(`"pkNames":null,`, "["+row+"]"), "none"},
		{"canal", ``, canalInsert(``, "["+row+"]"), "unknown"},
		{"debezium", `{"orderId":7,"LineNo":"a:2"}`, debezium, `orderId=7 LineNo="a:2"`},
		{"debezium", withSchema(`{"type":"struct"}`, `{"orderId":7,"qty":3}`), debezium, `orderId=7 qty=3`},
		{"debezium", withSchema(`null`, `{"orderId":7}`), debezium, `orderId=7`},
		{"debezium", `{"schema":"s","payload":"p"}`, debezium, `schema="s" payload="p"`},
		{"debezium", `{"qty":3,"__dbz__physicalTableIdentifier":"s.t1"}`, debezium, `qty=3`},
		{"debezium", `{"orderid":7}`, debezium, `orderid=`},
		{"debezium", ``, debezium, "none"},
		{"debezium", withSchema(`null`, `null`), debezium, "none"},
		{"debezium", withSchema(decimalField("", 0), `"AQ=="`), debezium, "unknown"},
		{"debezium", `Struct{orderId=7}`, debezium, "unknown"},
		{"json", `{"qty":3}`, row, "unknown"},
	} {
		var key []byte
		if c.key != "" {
			key = []byte(c.key)
		}
		change := readOneChange(t, readers[c.format], key, c.value)
		for range 2 {
			if got := describeKey(change); got != c.want {
				t.Errorf("%s, key %s, value %s:\ngot %s, want %s", c.format, c.key, c.value, got, c.want)
			}
		}
	}
}

func TestEachCanalRowHasItsOwnKey(t *testing.T) {
	changes, _, err := newTestReader(t, "canal").Read(nil, []byte(canalInsert(`"pkNames":["id"],`, `[{"id":"1"},{},{"id":"3"}]`)))
	if err != nil || len(changes) != 3 {
		t.Fatal(changes, err)
	}
	for i, want := range []string{`id="1"`, `id=`, `id="3"`} {
		if got := describeKey(&changes[i]); got != want {
			t.Errorf("row %d: got %s, want %s", i, got, want)
		}
	}
}

func TestChangesCarryTimeSchemaAndTyping(t *testing.T) {
	source := func(ms string) string {
		return `{"op":"r","after":{},"ts_ms":9000,"source":{"db":"d","schema":"s","table":"t","ts_ms":` + ms + `}}`
	}
	for _, c := range []struct{ format, value, want string }{
		{"maxwell", maxwellInsert(`"ts":5,`, "{}"), "d..t 5000 false"},
		{"maxwell", maxwellInsert(`"ts":9223372036854775807,`, "{}"), "d..t 0 false"},
		{"canal", canalInsert(`"es":5000,"ts":9000,`, "[{}]"), "d..t 5000 true"},
		{"debezium", source("5000"), "d.s.t 5000 false"},
		{"debezium", source("0"), "d.s.t 9000 false"},
		{"json", "\uFEFF" + `{"ts":5,"table":"t"}` + "\r\n", ".. 0 false"},
	} {
		got := readOneChange(t, newTestReader(t, c.format), nil, c.value)
		if got := fmt.Sprintf("%s.%s.%s %d %v", got.Database, got.Schema, got.Table, got.Time, got.Textual); got != c.want {
			t.Errorf("%s: got %s, want %s", c.value, got, c.want)
		}
	}
}

func TestControlMessagesAreCountedByKind(t *testing.T) {
	want := map[string]string{
		"bootstrap_start": ControlBootstrap, "bootstrap_complete": ControlBootstrap,
		"tombstone": ControlTombstone, "tombstone_wrapped": ControlTombstone, "schema_change": ControlDDL,
		"logical_message": ControlMessage, "transaction_end": ControlTransaction, "xa_commit": ControlTransaction,
		"heartbeat_wrapped": ControlHeartbeat, "rows_query_event": ControlQuery,
	}
	for _, format := range cdcFormats {
		for _, s := range readSamples(t, format) {
			if strings.HasPrefix(s.Name, "ddl_") {
				want[s.Name] = ControlDDL
			}
			if _, got, _ := newTestReader(t, format).Read(bytesOrNil(s.Key), bytesOrNil(s.Value)); got != want[s.Name] {
				t.Errorf("%s/%s: got %q, want %q", format, s.Name, got, want[s.Name])
			}
		}
	}
}

func TestErrorsNameTheCauseAndNoValue(t *testing.T) {
	for _, c := range []struct{ format, value, want string }{
		{"json", `["secret"]`, "the message is an array, expected an object"},
		{"json", "{\"a\":\"secret\xff\"}", "invalid JSON at byte 12: invalid UTF-8"},
		{"maxwell", maxwellInsert("", `{"a":`+strings.Repeat("[", 1<<20)), "nested deeper than 128"},
		{"maxwell", maxwellInsert(`"t\u0061ble":"secret",`, "{}"), `"table" appears twice`},
		{"maxwell", `{"table":"t","type":"secret","data":{}}`, "type is not one that Maxwell writes"},
		{"maxwell", `{"encrypted":{"bytes":"secret"}}`, "encrypted"},
		{"maxwell", `{"table":"","type":"insert","data":{}}`, "table is empty"},
		{"maxwell", `{"table":"t","type":"update","data":{},"old":"secret"}`, "old is a string"},
		{"maxwell", `{"a":"secret"}`, "type is absent"},
		{"canal", canalInsert(`"data":[{"a":"secret"}],`, "[{}]"), `"data" appears twice`},
		{"canal", canalInsert("", "[]"), "no rows"},
		{"canal", canalInsert("", `{"a":"secret"}`), "data is an object, expected an array"},
		{"debezium", `{"schema":null,"schema":null,"payload":null}`, `"schema" appears twice`},
		{"debezium", `{"op":"c","after":{},"source":{"table":"secret","table":"t"}}`, `"table" appears twice`},
		{"debezium", postgresMessage("d", "null", "null"), "before is null"},
		{"debezium", `{"id":1,"op":"m"}`, "source is absent"},
		{"debezium", `{"id":"secret","status":"END"}`, "no op"},
		{"debezium", `{"id":"secret","ddl":"x"}`, "no op"},
		{"debezium", `{"id":"secret","schema":null,"payload":null}`, "no op"},
		{"debezium", `{"ts_ms":1,"after":{"id":"secret"}}`, "no op"},
		{"debezium", `{}`, "no op"},
	} {
		_, _, err := newTestReader(t, c.format).Read(nil, []byte(c.value))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s %.80s: got %v, want %q", c.format, c.value, err, c.want)
		}
	}
	if _, err := New("avro", Options{}); err == nil || !strings.Contains(err.Error(), "maxwell, canal, debezium, json") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyMaxwellHasABootstrapTable(t *testing.T) {
	for _, d := range all {
		if got := d.IsBootstrapTable("maxwell", "bootstrap"); got != (d == Maxwell) {
			t.Errorf("%s: got %v for maxwell.bootstrap", d.Name, got)
		}
		if d.IsBootstrapTable("shop", "bootstrap") || d.IsBootstrapTable("", "") {
			t.Errorf("%s takes another table for its bootstrap table", d.Name)
		}
	}
}
