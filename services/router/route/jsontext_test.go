package route

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/shape"
)

const (
	secret = "SECRET"
	// readableInfo satisfies a required mask. Unreadable text elsewhere in the same row must still fail.
	readableInfo = `"{\"tel\":\"1\"}"`
)

func quote(text string) string { return string(jsonscan.AppendQuoted(nil, text)) }

// maskedTextCases lists the ways in which a mask or drop must edit JSON inside a string. In row, old and stored, $ stands for the text.
var maskedTextCases = []struct{ route, row, old, stored string }{
	{route: `mask: {info.tel: {keep_last: 0, optional: true}}, kafka: {topic: out}`, row: `{"info":$}`},
	{route: `drop: [info.tel], kafka: {topic: out}`, row: `{"info":$}`},
	{route: `drop: [info.tel], redis: {key: "K:{pk}"}`, row: `{"id":1,"info":[$]}`},
	{route: `add: {was: old.info}, drop: [was.tel], kafka: {topic: out}`, row: `{}`, old: `{"info":$}`},
	{route: `mask: {info.tel: {hash_key: k}}, kafka: {topic: out}`, row: `{"info":[{"tel":1},$]}`},
	{route: `add: {was: old}, mask: {info.tel: {keep_last: 0}}, kafka: {topic: out}`, row: `{"info":` + readableInfo + `}`, old: `{"info":$}`},
	{route: `select: {c: row.info}, mask: {info.tel: {keep_last: 0, optional: true}}, kafka: {topic: out}`, row: `{"info":$}`},
	{route: `select: {c: row.info + ""}, mask: {c.tel: {keep_last: 0, optional: true}}, kafka: {topic: out}`, row: `{"info":$}`},
	{route: `each: row.list, mask: {info.tel: {keep_last: 0, optional: true}}, kafka: {topic: out}`, row: `{"list":[{"info":` + readableInfo + `},{"info":$}]}`},
	{route: `each: row.list, select: {c: item}, mask: {tel: {keep_last: 0, optional: true}}, kafka: {topic: out}`, row: `{"list":[$]}`},
	{route: `each: row.list, select: {c: row.list}, mask: {tel: {keep_last: 0, optional: true}}, kafka: {topic: out}`, row: `{"list":[{"tel":1},$]}`},
	{route: `lookup: {u: "U:{pk}"}, select: {c: u}, mask: {info.tel: {keep_last: 0, optional: true}}, kafka: {topic: out}`, row: `{"id":1}`, stored: `{"info":$}`},
	{route: onlyInTemplates + `kafka: {topic: out, key: "{row.info}"}`, row: `{"info":$}`},
	{route: onlyInTemplates + `key_columns: [info], kafka: {topic: out}`, row: `{"info":$}`},
	{route: onlyInTemplates + `kafka: {topic: out, headers: {h: "{row.info}"}}`, row: `{"info":$}`},
	{route: onlyInTemplates + `kafka: {topic: "out{row.info}"}`, row: `{"info":$}`},
	{route: onlyInTemplates + `redis: {key: "K:{row.info}"}`, row: `{"info":$}`, old: `{"info":$}`},
}

// onlyInTemplates leaves the text out of the value, so that only a template can show it.
const onlyInTemplates = `select: {n: "1"}, mask: {info.tel: {hash_key: k, optional: true}}, `

func textRecord(h *harness, row, old, stored, text string) record {
	fill := strings.NewReplacer("$", quote(text)).Replace
	h.state.rows = map[string]string{"U:1": fill(stored)}
	if old == "" {
		return maxwell("d.t", "insert", fill(row))
	}
	return maxwell("d.t", "update", fill(row), fill(old))
}

// randomJSONText has the secret in a member tel, among arrays, quoting and padding.
func randomJSONText(rng *rand.Rand) string {
	pad := func() string { return []string{"", " ", "\n\t", "\uFEFF", "\u00a0", "\x00"}[rng.IntN(6)] }
	text := fmt.Sprintf(`{%s"tel":%q,"n":"rest"}`, []string{"", `"a":[1],`}[rng.IntN(2)], secret)
	for range rng.IntN(3) {
		text = []string{"[1, " + text + "]", quote(pad() + text)}[rng.IntN(2)]
	}
	return pad() + text + pad()
}

func TestTextCutAtAnyLengthShowsNoSecret(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, c := range maskedTextCases {
		h := newHarness(t, "- {name: r, "+c.route+"}")
		for range 5 {
			whole := randomJSONText(rng)
			for length := range len(whole) + 1 {
				in := textRecord(h, c.row, c.old, c.stored, whole[:length])
				// run ends the line of a dead letter with "without the record", unless the letter carries the record.
				got := strings.Join(h.run(in), "\n")
				keepsRecord := strings.HasPrefix(got, "dead") && !strings.HasSuffix(got, "without the record")
				if strings.Contains(got+fmt.Sprint(h.details), secret[:3]) || keepsRecord {
					t.Fatalf("%s\n%s\ngave %s %s", c.route, in.value, got, h.details)
				}
				if length == len(whole) && strings.Contains(got, failure.InvalidJSONText) {
					t.Fatalf("%s\n%s\nis readable, but gave %s", c.route, in.value, h.details)
				}
			}
		}
	}
}

func TestUnreadableTextIsADeadLetterWithoutItsRecord(t *testing.T) {
	const object = `{"tel":"` + secret + `"}`
	deeplyQuoted := object
	for range shape.MaxQuotingDepth {
		deeplyQuoted = quote(deeplyQuoted)
	}
	for _, c := range maskedTextCases {
		h := newHarness(t, "- {name: r, "+c.route+"}")
		for _, text := range []string{
			`{"tel":"SECRET","n":"cut`, object[3:], object + object, "data=" + object, `{'tel': 'SECRET'}`, deeplyQuoted,
			strings.Repeat("[", jsonscan.MaxDepth) + object + strings.Repeat("]", jsonscan.MaxDepth),
		} {
			in := textRecord(h, c.row, c.old, c.stored, text)
			h.expect(in, "dead r INVALID_JSON_TEXT without the record")
			explained, err := h.plan.Explain(t.Context(), in.topic, nil, []byte(in.value), h.state)
			if shown, _ := json.Marshal(explained); err != nil || strings.Contains(string(shown), secret) || !strings.Contains(string(shown), failure.InvalidJSONText) {
				t.Errorf("%s: explain gave %s, error %v", c.route, shown, err)
			}
		}
	}
}

func TestOnlyUnreadableTextKeepsADroppedMemberOutOfLetters(t *testing.T) {
	h := newHarness(t, `
- {name: other, kafka: {topic: out, key: "{row.absent}"}}
- {name: r, drop: [info.tel], redis: {key: "K:{pk}"}}`)
	h.expect(event(`{"id":1,"info":"{\"tel\":\"SECRET"}`), "dead other MISSING_KEY without the record", "dead r INVALID_JSON_TEXT without the record")
	h.expectDetail(`"info" holds text that looks like JSON and cannot be read`)
	h.expect(event(`{"id":1,"info":"plain text","note":"{cut"}`), `SET K:1 {"id":1,"info":"plain text","note":"{cut"}`, "dead other MISSING_KEY")
}
