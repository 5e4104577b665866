package chaos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// ShortSession is a session timeout that keeps faults short.
const ShortSession = 4 * time.Second

const defaultSession = 10 * time.Second

// Options configure a Harness. A field with the zero value takes its default.
type Options struct {
	// Session is kafka.session_timeout.
	Session time.Duration
	// Publisher is the path of another binary to run as the publishers.
	Publisher string
	// NoFacts says that the pipeline writes nothing to Kafka but offsets, so its transactions have no produce request.
	NoFacts bool
}

// Harness is a pipeline with two replicas of each service. Their connections to each other,
// to Kafka and to Redis go through Links, which faults can cut, slow or hold.
type Harness struct {
	*Servers
	Pipeline *testbed.Pipeline
	// Links lists all links. A test may append a link to a further sink.
	Links []*Link

	t       testing.TB
	session time.Duration
	// transactionSteps are the requests of a transaction, at each of which a fault may strike.
	transactionSteps []kmsg.Key
	// faultLog has a line for each step of each fault, to compare with the services' logs.
	faultLog  strings.Builder
	extraLogs map[string]string
}

// NewHarness prepares a pipeline, and starts nothing. text is a pipeline file in the form
// that package testbed takes.
func (s *Servers) NewHarness(t testing.TB, text string, o Options) *Harness {
	t.Helper()
	newPipeline := s.ReplicatedPipeline
	if s.Setup.OneProcess {
		newPipeline = s.OneProcessPipeline
	}
	h := &Harness{Servers: s, Pipeline: newPipeline(replicas, text), Links: slices.Clone(s.kafkaLinks), t: t, session: cmp.Or(o.Session, defaultSession)}
	if h.transactionSteps = []kmsg.Key{kmsg.Produce, kmsg.TxnOffsetCommit, kmsg.EndTxn}; o.NoFacts {
		h.transactionSteps[0] = kmsg.AddOffsetsToTxn
	}
	for _, replica := range h.Pipeline.Processes() {
		replica.Overrides = h.linkSettings(replica.Args[0], replica.Name)
	}
	if o.Publisher != "" {
		for _, replica := range h.Pipeline.Replicas(testbed.Publisher) {
			replica.Process = testbed.NewProcess(t, replica.Name, o.Publisher, replica.Args...)
		}
	}
	h.Pipeline.Write(text)
	t.Cleanup(func() {
		if t.Failed() {
			h.saveLogs()
		}
	})
	return h
}

// linkSettings creates the named replica's links, and returns the settings that send the
// replica's connections over them.
func (h *Harness) linkSettings(command, name string) string {
	link := func(to string) *Link {
		h.Links = append(h.Links, NewLink(h.t, name, to))
		return h.Links[len(h.Links)-1]
	}
	peer := func(to string) string {
		l := link(to)
		var addresses []string
		for _, replica := range h.Pipeline.Replicas(to) {
			addresses = append(addresses, l.Via(replica.Addr))
		}
		return fmt.Sprintf("{address: %q}", strings.Join(addresses, ","))
	}
	text := fmt.Sprintf("kafka:\n  session_timeout: %s\n", h.session)
	for _, l := range h.LinksOf(name, toKafka) {
		text += "  brokers:\n"
		for _, proxy := range l.proxies {
			text += fmt.Sprintf("  - %q\n", proxy.Listen)
		}
	}
	switch command {
	case testbed.Run:
		text += fmt.Sprintf("services: {ingest: {name: %s}}\n", name)
	case testbed.Ingest:
		return text + fmt.Sprintf("services: {ingest: {name: %s}, router: %s, offset-keeper: %s}\n", name, peer(testbed.Router), peer(testbed.Keeper))
	case testbed.Router:
		text += fmt.Sprintf("services: {publisher: %s}\n", peer(testbed.Publisher))
	}
	return text + fmt.Sprintf("redis: {url: %q}\n", h.RedisServer.url(link(toRedis)))
}

// LinksOf returns the links from one replica, or from all replicas of a service, that lead
// to the party named by to. An empty to matches any party.
func (h *Harness) LinksOf(from, to string) []*Link {
	if h.Setup.OneProcess && slices.Contains(testbed.Services, from) {
		from = testbed.Run
	}
	return slices.DeleteFunc(slices.Clone(h.Links), func(l *Link) bool {
		return !strings.HasPrefix(l.From, from) || to != "" && l.To != to
	})
}

// sender returns the replica at which a link starts.
func (h *Harness) sender(l *Link) *testbed.Replica {
	all := h.Pipeline.Processes()
	return all[slices.IndexFunc(all, func(replica *testbed.Replica) bool { return replica.Name == l.From })]
}

// pickBusyLink picks a random link, and prefers a link that carries more than heartbeats. Some
// links may be unused, because the streams of both ingests can go through the same replica.
func pickBusyLink(rng *rand.Rand, links []*Link) *Link {
	const heartbeats = 300 // Bytes.
	before := map[*Link]int64{}
	for _, l := range links {
		before[l] = l.sent.Load()
	}
	first := rng.IntN(len(links))
	time.Sleep(250 * time.Millisecond)
	for i := range links {
		if l := links[(first+i)%len(links)]; l.sent.Load() > before[l]+heartbeats {
			return l
		}
	}
	return links[first]
}

func (h *Harness) pickBusyReplica(rng *rand.Rand, service string) *testbed.Replica {
	return h.sender(pickBusyLink(rng, h.LinksOf(service, "")))
}

// Logf adds a line to the fault log, which is saved if the test fails.
func (h *Harness) Logf(format string, args ...any) {
	line := time.Now().Format("15:04:05.000 ") + fmt.Sprintf(format, args...)
	if h.faultLog.WriteString(line + "\n"); testing.Verbose() {
		h.t.Log(line)
	}
}

// AddLogFile adds a file to the logs that are saved if the test fails.
func (h *Harness) AddLogFile(name, text string) {
	if h.extraLogs == nil {
		h.extraLogs = map[string]string{}
	}
	h.extraLogs[name] = text
}

func (h *Harness) saveLogs() {
	dir, err := os.MkdirTemp("", "shunt-chaos-") // The folder must outlive the test.
	must(h.t, err)
	logs := map[string]string{"faults": h.faultLog.String()}
	maps.Copy(logs, h.extraLogs)
	for _, replica := range h.Pipeline.Processes() {
		logs[replica.Name] = replica.Log()
	}
	for _, node := range h.nodes {
		logs[node.Name] = node.Log()
	}
	for name, text := range logs {
		must(h.t, os.WriteFile(filepath.Join(dir, name+".log"), []byte(text), 0o600))
	}
	h.t.Logf("the faults and all logs are in %s", dir)
}

// Status returns an ingest's response to GetStatus.
func (h *Harness) Status(ingest *testbed.Replica) *ingestv1.GetStatusResponse {
	h.t.Helper()
	conn := ingest.Dial()
	defer conn.Close()
	ctx, cancel := context.WithTimeout(h.t.Context(), testbed.Patience)
	defer cancel()
	status, err := ingestv1.NewIngestClient(conn).GetStatus(ctx, &ingestv1.GetStatusRequest{})
	must(h.t, err)
	return status
}

// AwaitBalance waits until each ingest owns partitions and reports no problem, and no partition has two owners.
func (h *Harness) AwaitBalance() {
	h.t.Helper()
	testbed.Eventually(h.t, "both ingests to read", func() error {
		owned := map[string]bool{}
		for _, ingest := range h.Pipeline.Replicas(testbed.Ingest) {
			status := h.Status(ingest)
			if len(status.Partitions) == 0 || status.Problem != "" {
				return fmt.Errorf("%s says: %v", ingest.Name, status)
			}
			for _, p := range status.Partitions {
				name := fmt.Sprint(p.Topic, "/", p.Partition)
				if owned[name] {
					return fmt.Errorf("both claim %s", name)
				}
				owned[name] = true
			}
		}
		return nil
	})
}

// Stop ends replicas with SIGTERM, one after the other.
func (h *Harness) Stop(replicas ...*testbed.Replica) {
	h.t.Helper()
	for _, replica := range replicas {
		replica.WaitForLog("listening") // Before that log line, the replica might not handle SIGTERM.
		if code := replica.Stop(); code != 0 {
			h.t.Fatalf("%s ended with code %d on SIGTERM", replica.Name, code)
		}
	}
}
