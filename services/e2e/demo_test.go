package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestTheCommandsThatTheDemoSuggestsWork(t *testing.T) {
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
	expectOutput(t, testbed.Result{Code: demo.Stop(), Stdout: demo.Log()}, 0, "facts kafka DWD_CART_INFO_*", "dimensions redis DIM:USER_INFO:{pk}")
}

var sampleMessages = "\ufeff" + strings.Join([]string{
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
	expectOutput(t, testbed.RunShunt(t, "demo", "--input", writeFile(t, sampleMessages)), 0,
		"Read 6 messages as maxwell", `DWD_ORDERS_I 1 {"id":1,"total":59.90}`, "DWD_USERS_I 2", "bootstrap 1", "3 - INVALID_MESSAGE", "1 dead letter.")
}

func TestDemoTakesRoutesButNoServersFromAPipelineFile(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	p := env.Pipeline(strings.Replace(shopPipeline, "format: maxwell", "format: maxwell, start: latest", 1))
	got := p.RunShunt("demo", "--input", writeFile(t, sampleMessages), "--tables", "FACT:TABLES=orders", "--tables", "DIM:TABLES=users")
	expectOutput(t, got, 0, "DWD_ORDERS_I 1", `DIM:USERS:{pk} 1 DIM:USERS:7 = {"id":7,"name":"茶"}`, "5 dimensions MISSING_KEY", "shop.other 1 no route", "2 dead letters.")
	if keys := env.Redis.DBSize(t.Context()).Val(); keys != 0 || len(env.Topics()) != 0 {
		t.Errorf("the file's own servers got %d keys and topics %q", keys, env.Topics())
	}
	expectOutput(t, p.RunShunt("demo", "--input", writeFile(t, sampleMessages)), 0, "The set DIM:TABLES holds every table", "DIM:ORDERS:{pk} 1")
}

func TestDemoSaysWhyItCannotUseAFile(t *testing.T) {
	t.Parallel()
	file := writeFile(t, sampleMessages)
	expectOutput(t, testbed.RunShunt(t, "demo", "--input", file, "--format", "debezium"), 1, "no line could be read as debezium")
	expectOutput(t, testbed.RunShunt(t, "demo", "--input", writeFile(t, "\n")), 1, "holds no messages")
	expectOutput(t, testbed.RunShunt(t, "demo", "--input", file, "--format", "avro"), 2, "expected one of maxwell")
	expectOutput(t, testbed.RunShunt(t, "demo", "--input", file+".missing"), 2, "no such file")
	withDocuments := writeFile(t, `{pipeline: p, opensearch: {url: "http://search.invalid"}, sources: [{topic: t, format: maxwell}], routes: [{name: r, opensearch: {index: i}}]}`)
	expectOutput(t, testbed.RunShunt(t, "demo", "--input", file, "-c", withDocuments), 2, "routes[0].opensearch: the demo runs only Kafka and Redis")
}

func TestDemoTrafficFeedsAPipeline(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	p := env.Pipeline(shopPipeline)
	expectOutput(t, p.RunShunt("demo", "traffic", "--count", "300", "--rate", "0"), 0, "messages=300")
	p.Start()
	p.WaitCaughtUp(env.Name + "ODS")
	if sent := len(env.Read(env.Name + "ODS")); sent != 300 || len(env.Read(env.Name+"DWD_CART_INFO_I")) == 0 || len(redisValues(t, env)) == 0 {
		t.Errorf("%d messages gave topics %q and %d keys", sent, env.Topics(), len(redisValues(t, env)))
	}
}
