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
	hold  atomic.Pointer[Hold]
	// silence is write-locked while the link passes nothing.
	silence sync.RWMutex
	// disconnected is closed, and replaced, to close the current connections of From.
	disconnected atomic.Pointer[chan struct{}]
}

// NewLink returns a link with no proxies. Via adds them.
func NewLink(t testing.TB, from, to string) *Link {
	l := &Link{From: from, To: to, t: t}
	l.disconnected.Store(new(make(chan struct{})))
	return l
}

func (l *Link) String() string { return l.From + " to " + l.To }

// Via returns an address that leads to addr over the link.
func (l *Link) Via(addr string) string {
	l.t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(server, l.String(), testbed.FreeAddr(l.t), addr)
	for _, direction := range []string{"upstream", "downstream"} {
		added, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "link", "stream": "` + direction + `"}`))
		must(l.t, err)
		*added.Toxic.(*linkToxic) = linkToxic{link: l, replies: direction == "downstream"}
	}
	must(l.t, proxy.Start())
	l.t.Cleanup(proxy.Stop)
	l.proxies = append(l.proxies, proxy)
	return proxy.Listen
}

// Cut closes the link's connections and refuses new ones.
func (l *Link) Cut() (undo func()) {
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
func (l *Link) Slow(delay time.Duration) (undo func()) {
	l.delay.Store(int64(delay))
	return func() { l.delay.Store(0) }
}

// Silence makes the link pass nothing, not even the end of a connection. As on a real
// network, the bytes that were sent meanwhile arrive after undo is called.
func (l *Link) Silence() (undo func()) {
	l.silence.Lock()
	return l.silence.Unlock
}

// Disconnect closes the current connections on the side of From. A request that a Hold has
// stopped can still arrive at the other side.
func (l *Link) Disconnect() { close(*l.disconnected.Swap(new(make(chan struct{})))) }

// linkToxic is the only toxiproxy toxic on each connection. The toxics that come with
// toxiproxy do not fit: they drop bytes where a network would deliver them late, and they
// can't select a request. A linkToxic is never removed, so Pipe need not handle an interrupt.
type linkToxic struct {
	link    *Link
	replies bool
}

func init() { toxics.Register("link", new(linkToxic)) }

func (x *linkToxic) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	var disconnected chan struct{}
	if x.replies {
		disconnected = *x.link.disconnected.Load()
	}
	for {
		select {
		case <-disconnected:
			return
		case chunk := <-stub.Input:
			x.link.silence.RLock()
			x.link.silence.RUnlock() // The lock is taken only to wait for the end of a silence.
			if chunk == nil {
				return
			}
			time.Sleep(time.Until(chunk.Timestamp.Add(time.Duration(x.link.delay.Load()))))
			if released := x.releaseSignal(chunk.Data); released != nil {
				select {
				case <-disconnected:
					return
				case <-released:
				}
			}
			stub.Output <- chunk
		}
	}
}

// releaseSignal returns a channel that must be closed before data may pass, or nil if data may pass now.
func (x *linkToxic) releaseSignal(data []byte) <-chan struct{} {
	hold := x.link.hold.Load()
	if x.replies {
		if hold != nil && hold.reply && hold.matchedOn.Load() == x.link {
			return hold.released
		}
		return nil
	}
	x.link.sent.Add(int64(len(data)))
	if hold != nil && hold.match(data) && hold.matchedOn.CompareAndSwap(nil, x.link) && !hold.reply {
		return hold.released
	}
	return nil
}

// Hold stops one request, or the replies that follow the request, so that a fault can happen at a chosen step.
type Hold struct {
	match     func(request []byte) bool
	reply     bool
	matchedOn atomic.Pointer[Link]
	released  chan struct{}
}

// HoldRequest holds the next matching request on any of the links. The sender's other connections are not affected.
func HoldRequest(links []*Link, match func([]byte) bool) *Hold {
	return installHold(links, match, false)
}

// HoldReply lets the next matching request pass, and then holds all replies on its link.
func HoldReply(links []*Link, match func([]byte) bool) *Hold { return installHold(links, match, true) }

func installHold(links []*Link, match func([]byte) bool, reply bool) *Hold {
	hold := &Hold{match: match, reply: reply, released: make(chan struct{})}
	for _, l := range links {
		l.hold.Store(hold)
	}
	return hold
}

// Wait waits for a matching request, and returns the request's link. A load must be running, or no request comes.
func (hold *Hold) Wait(t testing.TB) *Link {
	t.Helper()
	testbed.Eventually(t, "a request to hold", func() error {
		if hold.matchedOn.Load() == nil {
			return errors.New("no such request was sent")
		}
		return nil
	})
	return hold.matchedOn.Load()
}

// Release lets the held bytes pass.
func (hold *Hold) Release() { close(hold.released) }

// MatchKafkaRequest returns a function that matches Shunt's Kafka requests with this API key that contain text.
func MatchKafkaRequest(key kmsg.Key, text string) func([]byte) bool {
	const keyAt, clientAt = 4, 14
	return func(data []byte) bool {
		return len(data) > clientAt && binary.BigEndian.Uint16(data[keyAt:]) == uint16(key) &&
			bytes.HasPrefix(data[clientAt:], []byte("shunt-")) && bytes.Contains(data, []byte(text))
	}
}
