package testbed

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Server is a real server, run by deploy/servers.sh. After Kill or Stop, Start
// and then WaitReady bring it back with its data and its address.
type Server struct {
	*Process
	// Addr is where it listens, and Dir holds its data.
	Addr, Dir string

	readyText string
}

// WaitReady waits until the server's latest run accepts requests.
func (s *Server) WaitReady() {
	s.t.Helper()
	s.WaitForLog(s.readyText)
}

// URL returns the address of a Redis or an OpenSearch, in the form that a pipeline file uses.
func (s *Server) URL() string {
	if s.Name == "opensearch" {
		return "http://" + s.Addr
	}
	return "redis://" + s.Addr + "/0"
}

// processMaker is NewProcess for a server that ends with its test, or newProcess for a
// server that ends with the test binary.
type processMaker func(t testing.TB, name, path string, args ...string) *Process

// installed maps a program's name to a function that installs the program once.
var installed sync.Map

func (bin *testBinary) serversScript() string { return filepath.Join(bin.root, "deploy", "servers.sh") }

// Install has deploy/servers.sh install a program, unless the program is already installed.
func Install(t testing.TB, kind string) {
	t.Helper()
	bin := getTestBinary(t)
	install, _ := installed.LoadOrStore(kind, sync.OnceValues(bin.command(bin.serversScript(), "install", kind).CombinedOutput))
	if out, err := install.(func() ([]byte, error))(); err != nil {
		t.Fatalf("installing %s: %v\n%s", kind, err, out)
	}
}

func newServer(t testing.TB, makeProcess processMaker, kind, readyText string, args ...string) *Server {
	t.Helper()
	// Install before starting the server, so that a slow download doesn't count against Patience.
	Install(t, kind)
	bin := getTestBinary(t)
	dir, err := os.MkdirTemp(bin.tempDir, kind) //nolint:usetesting // A shared broker outlives its first test.
	check(t, err)
	addr := FreeAddr(t)
	process := makeProcess(t, kind, bin.serversScript(), append([]string{kind, dir, "--port", port(addr)}, args...)...)
	return &Server{Process: process, Addr: addr, Dir: dir, readyText: readyText}
}

func startServer(t testing.TB, kind, readyText string, args ...string) *Server {
	t.Helper()
	s := newServer(t, NewProcess, kind, readyText, args...)
	s.Start()
	s.WaitReady()
	return s
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// StartRedis starts a real Redis with further arguments, such as "--maxmemory", "2mb".
// It saves a snapshot only when told to.
func StartRedis(t testing.TB, args ...string) *Server {
	t.Helper()
	return startServer(t, "redis", "Ready to accept connections", args...)
}

// StartSentinel starts a Sentinel that watches master under the name "shunt",
// with a quorum of one and further lines of sentinel.conf.
func StartSentinel(t testing.TB, master *Server, lines ...string) *Server {
	t.Helper()
	return startServer(t, "sentinel", "+monitor master", append([]string{"--master-port", port(master.Addr)}, lines...)...)
}

// StartOpenSearch starts a real OpenSearch with further settings, each NAME=VALUE.
func StartOpenSearch(t testing.TB, settings ...string) *Server {
	t.Helper()
	return startServer(t, "opensearch", "] started", append([]string{"--transport-port", port(FreeAddr(t))}, settings...)...)
}

// KafkaOptions describe a real cluster. A field with the zero value takes its default.
type KafkaOptions struct {
	// Brokers is 1 by default. With 3, every topic has three replicas.
	Brokers int
	// TransactionVersion is 1 or 2. By default SHUNT_TEST_TRANSACTION_VERSION, else 2.
	TransactionVersion int
	// Fast gives the JVM its full JIT and a large heap, for benchmarks.
	Fast bool
	// Advertise is given each broker's address and returns the one that clients
	// are to dial, such as a proxy's. The brokers reach each other directly.
	Advertise func(addr string) string
	// Properties are further broker settings, each NAME=VALUE. The clients' listener is named CLIENT.
	Properties []string
}

// Cluster is a real Apache Kafka.
type Cluster struct {
	// Brokers are the addresses for clients.
	Brokers []string
	// Nodes[i] has node id i+1, and is both a broker and a controller.
	Nodes []*Server
}

// StartKafka starts a cluster that only this test uses.
func StartKafka(t testing.TB, options KafkaOptions) *Cluster {
	t.Helper()
	return startKafka(t, NewProcess, options)
}

func startKafka(t testing.TB, makeProcess processMaker, o KafkaOptions) *Cluster {
	t.Helper()
	controllers := make([]string, max(o.Brokers, 1))
	voters := make([]string, len(controllers))
	for i := range controllers {
		controllers[i] = FreeAddr(t)
		voters[i] = fmt.Sprintf("%d@%s", i+1, controllers[i])
	}
	version := cmp.Or(os.Getenv("SHUNT_TEST_TRANSACTION_VERSION"), "2")
	if o.TransactionVersion != 0 {
		version = strconv.Itoa(o.TransactionVersion)
	}
	cluster := &Cluster{}
	for i, controller := range controllers {
		node := newServer(t, makeProcess, "kafka", "Kafka Server started",
			"--node-id", strconv.Itoa(i+1), "--voters", strings.Join(voters, ","), "--transaction-version", version,
			"--controller-port", port(controller), "--broker-port", port(FreeAddr(t)))
		advertised := node.Addr
		if o.Advertise != nil {
			advertised = o.Advertise(node.Addr)
		}
		node.Args = append(append(node.Args, "--advertise", advertised), o.Properties...)
		if o.Fast {
			node.Args = append(node.Args, "--fast")
		}
		node.Start()
		cluster.Brokers, cluster.Nodes = append(cluster.Brokers, advertised), append(cluster.Nodes, node)
	}
	for _, node := range cluster.Nodes {
		node.WaitReady()
	}
	return cluster
}

var sharedBroker struct {
	sync.Mutex
	brokers []string
}

// SharedKafka returns the address of the real broker that this binary's tests
// share. It starts on first use and ends with the binary.
func SharedKafka(t testing.TB) []string {
	t.Helper()
	sharedBroker.Lock()
	defer sharedBroker.Unlock()
	if sharedBroker.brokers == nil {
		sharedBroker.brokers = startKafka(t, newProcess, KafkaOptions{}).Brokers
	}
	return sharedBroker.brokers
}

// CutLastRecordBatch removes a partition's last record batch from the data folder of a stopped
// broker, as a power failure might. It returns the first offset of the removed record batch.
func CutLastRecordBatch(t testing.TB, dir, topic string, partition int32) int64 {
	t.Helper()
	segments, err := filepath.Glob(filepath.Join(dir, "data", fmt.Sprintf("%s-%d", topic, partition), "*.log"))
	check(t, err)
	last := segments[len(segments)-1]
	stored, err := os.ReadFile(last)
	check(t, err)
	// A record batch starts with its first offset in 8 bytes, and the length of the rest in 4 bytes.
	start := 0
	for next := 0; next < len(stored); next += 12 + int(binary.BigEndian.Uint32(stored[next+8:])) {
		start = next
	}
	check(t, os.Truncate(last, int64(start)))
	return int64(binary.BigEndian.Uint64(stored[start:]))
}
