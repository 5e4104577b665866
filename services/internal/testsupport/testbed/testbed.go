// Package testbed runs the real shunt binary against Kafka and Redis, for
// end-to-end tests, fault tests and benchmarks.
//
//	env := testbed.New(t)
//	source := env.CreateTopic("ODS", 4)
//	p := env.Pipeline(`
//	sources: [{topic: "{prefix}ODS", format: maxwell}]
//	routes: [{name: all, kafka: {topic: "{prefix}DWD_{TABLE}"}}]`)
//	p.Start()
//	env.ProduceValues(source, message)
//	p.WaitCaughtUp(source)
//	records := env.Read(env.Name + "DWD_ORDER_INFO")
//
// Start with Env in testbed.go, then read Pipeline in pipeline.go. Any error fails the test, so call
// the package from the test's goroutine unless a comment says otherwise. Everything is stopped when the
// test ends, and a failed test shows the end of each process's log. The package reads these variables:
//
//	SHUNT_TEST_SERVERS=real           Apache Kafka and Redis from deploy/servers.sh, not the embedded ones
//	SHUNT_TEST_TRANSACTION_VERSION=1  the real broker's transaction protocol (default 2)
//	SHUNT_TEST_PATIENCE=20s           how long a wait lasts before it fails the test (default 2m)
//	SHUNT_BIN=PATH                    this binary, not one built from the source
package testbed

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/demo/embedded"
)

// Patience is the timeout of every wait, after which the test fails. It can be long, because
// only a failing test waits that long.
var Patience = patience()

func patience() time.Duration {
	given, err := time.ParseDuration(cmp.Or(os.Getenv("SHUNT_TEST_PATIENCE"), "2m"))
	if err != nil {
		panic("SHUNT_TEST_PATIENCE: " + err.Error())
	}
	return given
}

// Env is one test's environment: a Kafka, a Redis and clients for both. The Redis is the test's own. A real
// broker is shared with the other tests of the binary, so the names of topics and groups must start with Name.
type Env struct {
	// Name is the environment's prefix, such as "t7_". No other environment's Name starts with it.
	Name     string
	Brokers  []string
	RedisURL string

	// Kafka produces to the partition that a record names, in record batches of up to 1 MB.
	Kafka *kgo.Client
	Admin *kadm.Client
	Redis *redis.Client
	// Embedded is nil on real servers.
	Embedded *embedded.Servers

	t       testing.TB
	options []kgo.Opt
}

var envCount atomic.Int64

// Real reports whether New uses real servers, and not the embedded ones.
func Real() bool { return os.Getenv("SHUNT_TEST_SERVERS") == "real" }

// NeedReal skips the test unless it runs on real servers.
func NeedReal(t testing.TB) {
	t.Helper()
	if !Real() {
		t.Skip("needs real servers: set SHUNT_TEST_SERVERS=real")
	}
}

// New returns an environment on embedded or real servers, as SHUNT_TEST_SERVERS says.
func New(t testing.TB) *Env {
	t.Helper()
	if Real() {
		return Connect(t, SharedKafka(t), StartRedis(t).URL())
	}
	if choice := os.Getenv("SHUNT_TEST_SERVERS"); choice != "" && choice != "embedded" {
		t.Fatalf("SHUNT_TEST_SERVERS is %q; the choices are embedded and real", choice)
	}
	servers, err := embedded.Start()
	check(t, err)
	t.Cleanup(servers.Close)
	e := Connect(t, servers.Brokers(), servers.RedisURL())
	e.Embedded = servers
	return e
}

// Connect returns an environment on servers that the test has started itself. The options go
// to each of the environment's Kafka clients, for example to let them log in.
func Connect(t testing.TB, brokers []string, redisURL string, options ...kgo.Opt) *Env {
	t.Helper()
	e := &Env{Name: fmt.Sprintf("t%d_", envCount.Add(1)), Brokers: brokers, RedisURL: redisURL, t: t, options: options}
	e.Kafka = e.producer()
	e.Admin = kadm.NewClient(e.Kafka)
	redisOptions, err := redis.ParseURL(redisURL)
	check(t, err)
	redisOptions.ReadTimeout = Patience
	e.Redis = redis.NewClient(redisOptions)
	t.Cleanup(func() { _ = e.Redis.Close() })
	return e
}

// Eventually calls condition until it returns nil. After Patience it fails the
// test with the last error, which should say what was seen instead.
func Eventually(t testing.TB, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// RandomBytes returns n bytes that depend only on the seed, and that no codec can compress.
func RandomBytes(seed, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // It never fails.
	return data
}
