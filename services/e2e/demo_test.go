package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// shows checks an exit code, and that the output holds each text, however it is aligned.
func shows(t *testing.T, got testbed.Result, code int, texts ...string) {
	t.Helper()
	output := strings.Join(strings.Fields(got.Stdout+got.Stderr), " ")
	for _, text := range texts {
		if got.Code != code || !strings.Contains(output, text) {
			t.Errorf("want exit %d and %q, got exit %d and:\n%s%s", code, text, got.Code, got.Stdout, got.Stderr)
		}
	}
}

func TestDemoFollowsItsOwnSuggestions(t *testing.T) {
	t.Parallel()
	demo := testbed.NewProcess(t, "demo", testbed.Binary(t), "demo", "--rate", "1000")
	demo.Start()
	demo.WaitForLog("grpcurl")
	suggested := regexp.MustCompile(`redis-cli -p (\d+) SADD (\S+) (\S+)`).FindStringSubmatch(demo.Log())
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + suggested[1]})
	defer client.Close()
	must(t, client.SAdd(t.Context(), suggested[2], suggested[3]).Err())
	testbed.Eventually(t, "the demo to flow", func() error {
		offset, err := client.HGet(t.Context(), "offsets:ODS_BASE_DB:demo", "0").Int()
		if err == nil && offset < 1000 {
			return fmt.Errorf("it is at %d", offset)
		}
		return err
	})
	must(t, client.Get(t.Context(), regexp.MustCompile(`GET (\S+)`).FindStringSubmatch(demo.Log())[1]).Err())
	shows(t, testbed.Result{Code: demo.Stop(), Stdout: demo.Log()}, 0, "facts kafka DWD_CART_INFO_*", "dimensions redis DIM:USER_INFO:{pk}")
}

var ownMessages = "\ufeff" + strings.Join([]string{
	insert("orders", `{"id":1,"total":59.90}`),
	"",
	`{"broken`,
	insert("users", `{"id":7,"name":"茶"}`),
	insert("users", `{"name":"no key"}`),
	`{"database":"shop","table":"other\u001b","type":"insert","ts":1,"data":{"id":1}}`,
	`{"database":"shop","table":"users","type":"bootstrap-start","ts":1,"data":{}}`,
}, "\r\n")

func TestDemoSummarizesAFile(t *testing.T) {
	t.Parallel()
	shows(t, testbed.Shunt(t, "demo", "--input", writeFile(t, ownMessages)), 0,
		"Read 6 messages as maxwell", `DWD_ORDERS_I 1 {"id":1,"total":59.90}`, "DWD_USERS_I 2", "bootstrap 1", "3 - INVALID_MESSAGE", "1 dead letter.")
}

func TestDemoTakesRoutesButNoServersFromAPipelineFile(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	p := bed.Pipeline(strings.Replace(shopPipeline, "format: maxwell", "format: maxwell, start: latest", 1))
	got := p.Shunt("demo", "--input", writeFile(t, ownMessages), "--tables", "FACT:TABLES=orders", "--tables", "DIM:TABLES=users")
	shows(t, got, 0, "DWD_ORDERS_I 1", `DIM:USERS:{pk} 1 DIM:USERS:7 = {"id":7,"name":"茶"}`, "5 dimensions MISSING_KEY", "shop.other 1 no route", "2 dead letters.")
	if keys := bed.Redis.DBSize(t.Context()).Val(); keys != 0 || len(bed.Topics()) != 0 {
		t.Errorf("the file's own servers got %d keys and topics %q", keys, bed.Topics())
	}
	shows(t, p.Shunt("demo", "--input", writeFile(t, ownMessages)), 0, "The set DIM:TABLES holds every table", "DIM:ORDERS:{pk} 1")
}

func TestDemoSaysWhyItCannotUseAFile(t *testing.T) {
	t.Parallel()
	file := writeFile(t, ownMessages)
	shows(t, testbed.Shunt(t, "demo", "--input", file, "--format", "debezium"), 1, "no line could be read as debezium")
	shows(t, testbed.Shunt(t, "demo", "--input", writeFile(t, "\n")), 1, "holds no messages")
	shows(t, testbed.Shunt(t, "demo", "--input", file, "--format", "avro"), 2, "expected one of maxwell")
	shows(t, testbed.Shunt(t, "demo", "--input", file+".missing"), 2, "no such file")
}

func TestDemoTrafficFeedsAPipeline(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t)
	p := bed.Pipeline(shopPipeline)
	shows(t, p.Shunt("demo", "traffic", "--count", "300", "--rate", "0"), 0, "messages=300")
	p.Start()
	p.WaitCaughtUp(bed.Name + "ODS")
	if sent := len(bed.Read(bed.Name + "ODS")); sent != 300 || len(bed.Read(bed.Name+"DWD_CART_INFO_I")) == 0 || len(redisValues(t, bed)) == 0 {
		t.Errorf("%d messages gave topics %q and %d keys", sent, bed.Topics(), len(redisValues(t, bed)))
	}
}
