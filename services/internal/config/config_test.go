package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
)

const shopPipeline = `pipeline: shop
sources:
  - {topic: ODS, format: maxwell}
routes:
  - name: 事实
    tables: [order_info, "订单_*"]
    select: {z: row.z, a: row.a}
    kafka: {topic: "DWD_{TABLE}"}
`

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("f.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestDefaults(t *testing.T) {
	c := mustParse(t, shopPipeline)
	got := fmt.Sprintln(c.Kafka.Group, c.Redis.OffsetsKey, c.DeadTopic(), c.Service(OffsetKeeper).Listen, c.Addresses(Publisher), c.Routes[0].Select[0].Name)
	if want := "shop offsets:{topic}:{group} shunt.shop.dead 127.0.0.1:7403 [127.0.0.1:7404] z\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestLineEndingsAndMarkersDoNotChangeTheResult(t *testing.T) {
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(shopPipeline, "\n", "\r\n"),
		"BOM":              "\ufeff" + shopPipeline,
		"BOM and CRLF":     "\ufeff# Shop\r\n" + strings.ReplaceAll(shopPipeline, "\n", "\r\n"),
		"blank lines":      "\n\n" + strings.ReplaceAll(shopPipeline, "\n", "  \n\n"),
		"no final newline": strings.TrimSpace(shopPipeline),
		"document markers": "---\n" + shopPipeline + "---\n",
	} {
		if !proto.Equal(mustParse(t, text).Pipeline, mustParse(t, shopPipeline).Pipeline) {
			t.Errorf("%s changes the result", name)
		}
	}
}

func TestAnchorsAndMergeKeys(t *testing.T) {
	c := mustParse(t, `
x-base: &base {name: base, tables: &tables [a, b], ops: insert}
x-more: &more {ops: delete, merge: true}
pipeline: p
routes:
  - {name: one, <<: [*base, *more]}
  - {<<: *more, name: two, tables: *tables, redis: {key: k, ttl: 7d}}`)
	one, two := c.Routes[0], c.Routes[1]
	got := fmt.Sprintln(one.Name, one.Tables, one.Ops, one.Merge, two.Name, two.Tables, two.Ops, two.Redis.Ttl.AsDuration())
	if want := fmt.Sprintln("one [a b] [insert] true two [a b] [delete]", 7*24*time.Hour); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestAVariableIsOnlyText(t *testing.T) {
	t.Setenv("GROUP", "a: [b] #c\n${OTHER}")
	t.Setenv("BROKERS", "h1:1, h2:2")
	c := mustParse(t, "pipeline: ${SHUNT_UNSET:-p}\nkafka:\n  group: ${GROUP}$${GROUP}\n  brokers: ${BROKERS}")
	if c.Name() != "p" || c.Kafka.Group != "a: [b] #c\n${OTHER}${GROUP}" || fmt.Sprint(c.Kafka.Brokers) != "[h1:1 h2:2]" {
		t.Errorf("got %v", c.Pipeline)
	}
}

func TestAMistakeNamesItsLineAndWhatWasExpected(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                                "f.yaml: the file is empty",
		"kafka: {group: g}":                                               "f.yaml:1: pipeline: is required",
		"pipeline: a b":                                                   "f.yaml:1: pipeline: expected at most 200 letters",
		"pipeline: p\nkafak: {}":                                          "f.yaml:2: kafak: unknown setting; expected one of pipeline, kafka,",
		"pipeline: p\npipeline: q":                                        "f.yaml:2: pipeline: is given twice",
		"pipeline: p\n---\npipeline: q":                                   "f.yaml:2: expected one YAML document",
		"pipeline: p\nkafka:\n\tgroup: g":                                 "f.yaml:3: not valid YAML",
		"pipeline: ${SHUNT_UNSET}":                                        "f.yaml:1: pipeline: the environment variable SHUNT_UNSET is not set",
		"pipeline: p\nkafka: [a]":                                         "f.yaml:2: kafka: expected a mapping, found a list",
		"pipeline: p\nkafka:\n  brokers: host":                            "f.yaml:3: kafka.brokers: expected host:port",
		"pipeline: p\nkafka:\n  partitions: -1":                           "f.yaml:3: kafka.partitions: expected a whole number",
		"pipeline: p\nkafka:\n  commit_interval: 20":                      "f.yaml:3: kafka.commit_interval: expected a duration",
		"pipeline: p\nkafka:\n  compression: zip":                         "f.yaml:3: kafka.compression: expected one of snappy,",
		"pipeline: p\nredis:\n  offsets_key: offsets":                     "f.yaml:3: redis.offsets_key: expected a name with {topic} and {group}",
		"pipeline: p\nservices:\n  offset-keeper:\n    listen: 7403":      "f.yaml:4: services.offset-keeper.listen: expected host:port",
		"pipeline: p\nsources:\n  - topic: t\n    format: avro":           "f.yaml:4: sources[0].format: expected one of maxwell,",
		"pipeline: p\nsources:\n  - topic: t":                             "f.yaml:3: sources[0].format: expected one of maxwell,",
		"pipeline: p\nsources:\n  - {topic_pattern: '(', format: json}":   "f.yaml:3: sources[0].topic_pattern: expected a regular expression",
		"pipeline: p\nsources:\n  - {topic: t, format: json, start: 1/2}": "f.yaml:3: sources[0].start: expected earliest, latest or a time",
		"pipeline: p\nroutes:\n  - name: r\n    tables: []":               "f.yaml:4: routes[0].tables: is empty",
		"pipeline: p\nroutes:\n  - name: r\n    mask:\n      phone:":      "f.yaml:5: routes[0].mask.phone: is empty",
		"pipeline: p\nroutes:\n  - name: r\n    redis:\n      key: {pk}":  "f.yaml:5: routes[0].redis.key: expected a single value, found a mapping; text that starts with { needs quotes",
		"pipeline: p\nkafka: &loop {<<: *loop}":                           "f.yaml:2: kafka: merge keys nest deeper than 32",
	} {
		_, err := Parse("f.yaml", []byte(text))
		if !errors.As(err, new(*Error)) || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestUnavailableValueNeedsAFormatWithAPlaceholder(t *testing.T) {
	const text = "pipeline: p\nsources:\n  - {topic: t, format: %s, unavailable_value: x}"
	mustParse(t, fmt.Sprintf(text, "debezium"))
	_, err := Parse("f.yaml", fmt.Appendf(nil, text, "canal"))
	if want := "f.yaml:3: sources[0].unavailable_value: only the debezium format has one"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAnInvalidURLsErrorHidesThePassword(t *testing.T) {
	for _, url := range []string{"redis://u:hunter2/x@h:1", "redis://u:hunter2%zz@h:1", "hunter2://h", "redis://h:1/hunter2"} {
		if _, err := Parse("f.yaml", []byte("pipeline: p\nredis:\n  url: "+url)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func TestAFileThatExpandsWithoutEndIsRefused(t *testing.T) {
	text := "pipeline: p\nx-0: &a0 {group: g}\n"
	for i := 1; i < 30; i++ {
		text += fmt.Sprintf("x-%d: &a%d {<<: [*a%d, *a%d, *a%d]}\n", i, i, i-1, i-1, i-1)
	}
	if _, err := Parse("f.yaml", []byte(text+"kafka: *a29")); err == nil || !strings.Contains(err.Error(), "aliases expand") {
		t.Errorf("got %v", err)
	}
	if _, err := Parse("f.yaml", make([]byte, MaxFileBytes+1)); err == nil || !strings.Contains(err.Error(), "larger than 4 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestAPatternMatchesWholeNamesAndNoInternalTopic(t *testing.T) {
	c := mustParse(t, "pipeline: p\nsources: [{topic_pattern: 'db|db\\.\\w+|_.*|shunt.*', format: json}]")
	for topic, want := range map[string]bool{"db": true, "db.t": true, "xdb": false, "db.t.x": false, "__consumer_offsets": false, "shunt.p.dead": false} {
		if got := c.SourceOf(topic) != nil; got != want {
			t.Errorf("%s: matched is %v", topic, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(shopPipeline))
	f.Add([]byte("pipeline: &p p\nroutes: [{<<: {name: *p}, mask: {a: {keep_last: 4}}}]\n? [a]\n: b"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if c, err := Parse("f.yaml", text); err != nil && !errors.As(err, new(*Error)) || err == nil && c.Kafka.Group == "" {
			t.Errorf("got %v, error %v", c, err)
		}
	})
}
