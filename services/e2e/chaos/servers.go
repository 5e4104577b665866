// Package chaos injects faults into pipelines that run on Apache Kafka and Redis with two
// replicas of each service. The package's tests supply the workloads and the checks. Read
// harness.go and inject.go first, then workload_test.go. docs/chaos.md describes a run.
//
//	servers := chaos.StartServers(t, chaos.SetupOf(seed))
//	harness := servers.NewHarness(t, pipelineText, chaos.Options{Session: chaos.ShortSession})
//	harness.Pipeline.Start()
//	faults := append(harness.Faults(), chaos.KillServer("OpenSearch", search))
//	results := harness.Inject(chaos.Schedule(seed, faults, 30), seed, waitUntilCaughtUp)
//
// Some faults wait for a transaction, so a load must be running. Every guarantee must hold
// during the faults of Harness.Faults. The faults that suspend a guarantee are methods of Redis.
package chaos

import (
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// The values of Link.To for the two servers.
const (
	toKafka = "Kafka"
	toRedis = "Redis"
)

const replicas = 2

// Setup is a choice of servers.
type Setup struct {
	TransactionVersion, Brokers int
	Sentinel                    bool
	// OneProcess runs each pipeline as two processes of `shunt run`, instead of two processes for each service.
	OneProcess bool
}

// SetupOf returns the setup for a seed. Any 16 consecutive seeds cover every combination.
// Three brokers are costly, so only one seed in four gets them.
func SetupOf(seed uint64) Setup {
	s := Setup{TransactionVersion: 1 + int(seed%2), Brokers: 1, Sentinel: seed/2%2 == 1}
	if seed%4 == seed/4%4 {
		s.Brokers = 3
	}
	return s
}

func (s Setup) String() string {
	return fmt.Sprintf("transaction version %d, brokers %d, Sentinel %t, one process %t", s.TransactionVersion, s.Brokers, s.Sentinel, s.OneProcess)
}

// Servers is a Kafka cluster and a Redis. The clients in the embedded test environment reach
// both without a Link, and follow a Redis failover.
type Servers struct {
	*testbed.Env
	Setup       Setup
	RedisServer *Redis

	// nodes[i] has the id i+1.
	nodes []*testbed.Process
	// kafkaLinks has one link for each name of an ingest or publisher replica. All pipelines on
	// these servers share the links.
	kafkaLinks []*Link
}

// StartServers starts the servers, which end with the test.
func StartServers(t testing.TB, setup Setup) *Servers {
	t.Helper()
	s := &Servers{Setup: setup}
	kafkaClients := []string{testbed.Ingest, testbed.Publisher}
	if setup.OneProcess {
		kafkaClients = []string{testbed.Run}
	}
	for _, service := range kafkaClients {
		for i := range replicas {
			s.kafkaLinks = append(s.kafkaLinks, NewLink(t, fmt.Sprint(service, "-", i), toKafka))
		}
	}
	var controllers, voters, brokers []string
	for i := range setup.Brokers {
		controllers = append(controllers, testbed.FreeAddr(t))
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, controllers[i]))
	}
	for i, controller := range controllers {
		brokers = append(brokers, testbed.FreeAddr(t))
		_, port, _ := net.SplitHostPort(brokers[i])
		_, controllerPort, _ := net.SplitHostPort(controller)
		node := testbed.NewProcess(t, fmt.Sprint("kafka-", i+1), filepath.Join(testbed.Root(t), "deploy", "servers.sh"),
			"kafka", t.TempDir(), "--port", port, "--controller-port", controllerPort, "--node-id", fmt.Sprint(i+1),
			"--voters", strings.Join(voters, ","), "--transaction-version", fmt.Sprint(setup.TransactionVersion),
			"num.network.threads=1", "num.io.threads=4", "log.cleaner.backoff.ms=300",
			"broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=500")
		node.Args = append(node.Args, s.listeners(t, brokers[i], controller)...)
		node.Start()
		s.nodes = append(s.nodes, node)
	}
	s.RedisServer = startRedis(t, setup.Sentinel)
	for _, node := range s.nodes {
		node.WaitForLog(kafkaReady)
	}
	s.Env = testbed.Connect(t, brokers, s.RedisServer.master().URL())
	must(t, s.Redis.Close())
	s.Redis = s.RedisServer.client
	return s
}

const kafkaReady = "Kafka Server started"

// listeners returns broker settings with one listener for each link. Each listener
// advertises its link's proxy, because a Kafka client dials the advertised address.
func (s *Servers) listeners(t testing.TB, direct, controller string) []string {
	advertised := "CLIENT://" + direct
	listeners, protocols := advertised+",CONTROLLER://"+controller, "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT"
	for i, link := range s.kafkaLinks {
		name, addr := fmt.Sprint(",LINK", i), testbed.FreeAddr(t)
		listeners += name + "://" + addr
		advertised += name + "://" + link.Via(addr)
		protocols += name + ":PLAINTEXT"
	}
	return []string{"listeners=" + listeners, "advertised.listeners=" + advertised, "listener.security.protocol.map=" + protocols}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Pick returns one of the choices.
func Pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// LoseLastRecordBatch restarts the only broker without a partition's last record batch. It
// returns the first offset of the lost record batch.
func (s *Servers) LoseLastRecordBatch(t testing.TB, topic string, partition int32) int64 {
	node := s.nodes[0]
	node.Kill()
	offset := testbed.CutLastRecordBatch(t, node.Args[1], topic, partition)
	node.Start()
	node.WaitForLog(kafkaReady)
	return offset
}
