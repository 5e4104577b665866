package chaos

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// Link is the network from one replica to all replicas of a service, or to all nodes of a server.
type Link struct {
	// From is a replica's name, such as ingest-0, and To a service, Kafka or Redis.
	From, To string

	t       testing.TB
	proxies []*toxiproxy.Proxy
	// sent counts the bytes that From has sent.
	sent  atomic.Int64
	delay atomic.Int64
	trap  atomic.Pointer[Trap]
	// silence is write-locked while nothing passes.
	silence sync.RWMutex
	// severed is closed, and replaced, to hang up on From.
	severed atomic.Pointer[chan struct{}]
}

// NewLink returns a link that leads nowhere yet.
func NewLink(t testing.TB, from, to string) *Link {
	l := &Link{From: from, To: to, t: t}
	l.severed.Store(new(make(chan struct{})))
	return l
}

func (l *Link) String() string { return l.From + " to " + l.To }

// Via returns an address that leads to addr over the link.
func (l *Link) Via(addr string) string {
	l.t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, l.String(), testbed.FreeAddr(l.t), addr)
	for _, direction := range []string{"upstream", "downstream"} {
		added, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "valve", "stream": "` + direction + `"}`))
		must(l.t, err)
		*added.Toxic.(*valve) = valve{link: l, replies: direction == "downstream"}
	}
	must(l.t, proxy.Start())
	l.t.Cleanup(proxy.Stop)
	l.proxies = append(l.proxies, proxy)
	return proxy.Listen
}

// Cut closes the link's connections and refuses new ones.
func (l *Link) Cut() (mend func()) {
	for _, proxy := range l.proxies {
		proxy.Stop()
	}
	return func() {
		for _, proxy := range l.proxies {
			// A child that is being forked may still hold the old listener.
			testbed.Eventually(l.t, "the proxy to listen", proxy.Start)
		}
	}
}

// Slow delays all bytes, both ways.
func (l *Link) Slow(delay time.Duration) (mend func()) {
	l.delay.Store(int64(delay))
	return func() { l.delay.Store(0) }
}

// Silence lets nothing pass, not even the end of a connection. As on a real
// network, what was sent meanwhile arrives once the link is mended.
func (l *Link) Silence() (mend func()) {
	l.silence.Lock()
	return l.silence.Unlock
}

// Sever hangs up on From. A request in a trap can still arrive.
func (l *Link) Sever() { close(*l.severed.Swap(new(make(chan struct{})))) }

// valve is the one toxic on each connection. Those that come with toxiproxy
// drop bytes where a network would deliver them late, and can't pick a request.
// It is never removed, so it is never interrupted.
type valve struct {
	link    *Link
	replies bool
}

func init() { toxics.Register("valve", new(valve)) }

func (v *valve) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	var severed chan struct{}
	if v.replies {
		severed = *v.link.severed.Load()
	}
	for {
		select {
		case <-severed:
			return
		case chunk := <-stub.Input:
			v.link.silence.RLock()
			v.link.silence.RUnlock() // Only the wait is wanted.
			if chunk == nil {
				return
			}
			time.Sleep(time.Until(chunk.Timestamp.Add(time.Duration(v.link.delay.Load()))))
			if held := v.hold(chunk.Data); held != nil {
				select {
				case <-severed:
					return
				case <-held:
				}
			}
			stub.Output <- chunk
		}
	}
}

// hold returns what the bytes must wait for, or nil.
func (v *valve) hold(data []byte) <-chan struct{} {
	trap := v.link.trap.Load()
	if v.replies {
		if trap != nil && trap.reply && trap.caught.Load() == v.link {
			return trap.released
		}
		return nil
	}
	v.link.sent.Add(int64(len(data)))
	if trap != nil && trap.match(data) && trap.caught.CompareAndSwap(nil, v.link) && !trap.reply {
		return trap.released
	}
	return nil
}

// Trap stops one request, so that a fault can strike at a chosen step.
type Trap struct {
	match    func(request []byte) bool
	reply    bool
	caught   atomic.Pointer[Link]
	released chan struct{}
}

// TrapRequest holds the next matching request on any of the links. The sender's other connections go on.
func TrapRequest(links []*Link, match func([]byte) bool) *Trap { return setTrap(links, match, false) }

// TrapReply lets the next matching request pass, and then holds all replies on its link.
func TrapReply(links []*Link, match func([]byte) bool) *Trap { return setTrap(links, match, true) }

func setTrap(links []*Link, match func([]byte) bool, reply bool) *Trap {
	trap := &Trap{match: match, reply: reply, released: make(chan struct{})}
	for _, l := range links {
		l.trap.Store(trap)
	}
	return trap
}

// Wait returns the link on which the trap has sprung. Only a running load springs one.
func (trap *Trap) Wait(t testing.TB) *Link {
	t.Helper()
	testbed.Eventually(t, "the trap to spring", func() error {
		if trap.caught.Load() == nil {
			return errors.New("no such request was sent")
		}
		return nil
	})
	return trap.caught.Load()
}

// Release delivers what was held.
func (trap *Trap) Release() { close(trap.released) }

// KafkaRequest matches Shunt's requests of one kind that contain a text.
func KafkaRequest(key kmsg.Key, text string) func([]byte) bool {
	const keyAt, clientAt = 4, 14
	return func(data []byte) bool {
		return len(data) > clientAt && binary.BigEndian.Uint16(data[keyAt:]) == uint16(key) &&
			bytes.HasPrefix(data[clientAt:], []byte("shunt-")) && bytes.Contains(data, []byte(text))
	}
}
