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

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// ShortSession is a session timeout that keeps faults short.
const ShortSession = 4 * time.Second

const defaultSession = 10 * time.Second

// Options are those of a rig. A zero takes the default.
type Options struct {
	// Session is kafka.session_timeout.
	Session time.Duration
	// Publisher is the path of another binary to run as the publishers.
	Publisher string
}

// Rig is a pipeline with two replicas of each service, and a link between any two parties that talk.
type Rig struct {
	*Servers
	Pipeline *testbed.Pipeline
	// Links may be added to, for a further sink.
	Links []*Link

	t       testing.TB
	session time.Duration
	// diary has a line for each step of each fault, to set beside the logs.
	diary strings.Builder
	kept  map[string]string
}

// NewRig prepares a pipeline from a text as testbed takes it, and starts nothing.
func (s *Servers) NewRig(t testing.TB, text string, o Options) *Rig {
	t.Helper()
	r := &Rig{Servers: s, Pipeline: s.Replicated(replicas, text), Links: slices.Clone(s.kafkaLinks), t: t, session: cmp.Or(o.Session, defaultSession)}
	for _, service := range testbed.Services {
		for _, replica := range r.Pipeline.Replicas(service) {
			replica.Overrides = r.wire(service, replica.Name)
		}
	}
	if o.Publisher != "" {
		for _, replica := range r.Pipeline.Replicas(testbed.Publisher) {
			replica.Process = testbed.NewProcess(t, replica.Name, o.Publisher, replica.Args...)
		}
	}
	r.Pipeline.Write(text)
	t.Cleanup(func() {
		if t.Failed() {
			r.keepLogs()
		}
	})
	return r
}

// wire returns the settings that send a replica's connections over links.
func (r *Rig) wire(service, name string) string {
	link := func(to string) *Link {
		r.Links = append(r.Links, NewLink(r.t, name, to))
		return r.Links[len(r.Links)-1]
	}
	peer := func(to string) string {
		l := link(to)
		var addresses []string
		for _, replica := range r.Pipeline.Replicas(to) {
			addresses = append(addresses, l.Via(replica.Addr))
		}
		return fmt.Sprintf("{address: %q}", strings.Join(addresses, ","))
	}
	text := fmt.Sprintf("kafka:\n  session_timeout: %s\n", r.session)
	for _, l := range r.LinksOf(name, toKafka) {
		text += "  brokers:\n"
		for _, proxy := range l.proxies {
			text += fmt.Sprintf("  - %q\n", proxy.Listen)
		}
	}
	switch service {
	case testbed.Ingest:
		return text + fmt.Sprintf("services: {ingest: {name: %s}, router: %s, offset-keeper: %s}\n", name, peer(testbed.Router), peer(testbed.Keeper))
	case testbed.Router:
		text += fmt.Sprintf("services: {publisher: %s}\n", peer(testbed.Publisher))
	}
	return text + fmt.Sprintf("redis: {url: %q}\n", r.Store.url(link(toRedis)))
}

// LinksOf returns the links from a replica, or from all of a service. An empty to matches any.
func (r *Rig) LinksOf(from, to string) []*Link {
	return slices.DeleteFunc(slices.Clone(r.Links), func(l *Link) bool {
		return !strings.HasPrefix(l.From, from) || to != "" && l.To != to
	})
}

func (r *Rig) sender(l *Link) *testbed.Replica {
	all := r.Pipeline.Replicas()
	return all[slices.IndexFunc(all, func(replica *testbed.Replica) bool { return replica.Name == l.From })]
}

// busy picks among links, and prefers one in use: both streams may go through the same replica.
func busy(rng *rand.Rand, links []*Link) *Link {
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

func (r *Rig) busyReplica(rng *rand.Rand, service string) *testbed.Replica {
	return r.sender(busy(rng, r.LinksOf(service, "")))
}

// Note adds a line to the diary that a failed run leaves.
func (r *Rig) Note(format string, args ...any) {
	line := time.Now().Format("15:04:05.000 ") + fmt.Sprintf(format, args...)
	if r.diary.WriteString(line + "\n"); testing.Verbose() {
		r.t.Log(line)
	}
}

// Keep adds a file to the logs of a failed run.
func (r *Rig) Keep(name, text string) {
	if r.kept == nil {
		r.kept = map[string]string{}
	}
	r.kept[name] = text
}

func (r *Rig) keepLogs() {
	dir, err := os.MkdirTemp("", "shunt-chaos-") // It outlives the test.
	must(r.t, err)
	logs := map[string]string{"faults": r.diary.String()}
	maps.Copy(logs, r.kept)
	for _, replica := range r.Pipeline.Replicas() {
		logs[replica.Name] = replica.Log()
	}
	for _, node := range r.nodes {
		logs[node.Name] = node.Log()
	}
	for name, text := range logs {
		must(r.t, os.WriteFile(filepath.Join(dir, name+".log"), []byte(text), 0o600))
	}
	r.t.Logf("the faults and all logs are in %s", dir)
}

// Status asks an ingest what it is doing.
func (r *Rig) Status(ingest *testbed.Replica) *ingestv1.GetStatusResponse {
	r.t.Helper()
	conn := ingest.Dial()
	defer conn.Close()
	ctx, cancel := context.WithTimeout(r.t.Context(), testbed.Patience)
	defer cancel()
	status, err := ingestv1.NewIngestClient(conn).GetStatus(ctx, &ingestv1.GetStatusRequest{})
	must(r.t, err)
	return status
}

// AwaitBalance waits until each ingest has partitions and no trouble.
func (r *Rig) AwaitBalance() {
	r.t.Helper()
	testbed.Eventually(r.t, "both ingests to read", func() error {
		owned := map[string]bool{}
		for _, ingest := range r.Pipeline.Replicas(testbed.Ingest) {
			status := r.Status(ingest)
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
func (r *Rig) Stop(replicas ...*testbed.Replica) {
	r.t.Helper()
	for _, replica := range replicas {
		replica.WaitForLog("listening") // Until then it might not handle the signal.
		if code := replica.Stop(); code != 0 {
			r.t.Fatalf("%s ended with code %d on SIGTERM", replica.Name, code)
		}
	}
}
