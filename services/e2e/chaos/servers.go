// Package chaos injects faults into pipelines that run on Apache Kafka and Redis
// with two replicas of each service. Its tests bring the workloads and the checks.
//
//	servers := chaos.StartServers(t, chaos.SetupOf(seed))
//	rig := servers.NewRig(t, pipelineText, chaos.Options{Session: chaos.ShortSession})
//	rig.Pipeline.Start()
//	faults := append(rig.Faults(), chaos.KillServer("OpenSearch", search))
//	results := rig.Inject(chaos.Deal(seed, faults, 30), seed, waitUntilCaughtUp)
//
// Some faults wait for a transaction, so a load must be running. None of
// Rig.Faults suspends a promise; those that do are methods of Redis.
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

// The servers, as a link names them.
const (
	toKafka = "Kafka"
	toRedis = "Redis"
)

const replicas = 2

// Setup is a choice of servers.
type Setup struct {
	TransactionVersion, Brokers int
	Sentinel                    bool
}

// SetupOf gives every choice once in 16 seeds in a row. Three brokers are costly, and get one seed in four.
func SetupOf(seed uint64) Setup {
	s := Setup{TransactionVersion: 1 + int(seed%2), Brokers: 1, Sentinel: seed/2%2 == 1}
	if seed%4 == seed/4%4 {
		s.Brokers = 3
	}
	return s
}

func (s Setup) String() string {
	return fmt.Sprintf("transaction version %d, brokers %d, Sentinel %t", s.TransactionVersion, s.Brokers, s.Sentinel)
}

// Servers is a Kafka and a Redis. The bed's clients reach both directly, and follow a failover.
type Servers struct {
	*testbed.Bed
	Setup       Setup
	RedisServer *Redis

	// nodes[i] has the id i+1.
	nodes []*testbed.Process
	// kafkaLinks are shared by the replicas of one name in all pipelines.
	kafkaLinks []*Link
}

// StartServers starts the servers, which end with the test.
func StartServers(t testing.TB, setup Setup) *Servers {
	t.Helper()
	s := &Servers{Setup: setup}
	for _, service := range []string{testbed.Ingest, testbed.Publisher} {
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
	s.Bed = testbed.Connect(t, brokers, s.RedisServer.master().URL())
	must(t, s.Redis.Close())
	s.Redis = s.RedisServer.client
	return s
}

const kafkaReady = "Kafka Server started"

// listeners gives each link a listener that advertises the link's proxy, as a client dials what is advertised.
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

// LoseLastRecordBatch restarts a lone broker without a partition's last record batch, and returns that batch's first offset.
func (s *Servers) LoseLastRecordBatch(t testing.TB, topic string, partition int32) int64 {
	node := s.nodes[0]
	node.Kill()
	offset := testbed.CutLastRecordBatch(t, node.Args[1], topic, partition)
	node.Start()
	node.WaitForLog(kafkaReady)
	return offset
}
