package kafkasink

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// connections stops a transactional producer for good once one of its connections has failed.
// The client would connect again and go on, which is wrong in two ways:
//
//   - The broker may have restarted and left the last transaction hanging, which the next transaction would then decide.
//   - The client repeats an unanswered request, and under transaction version 1 the original could
//     arrive in the next round. A late EndTxn would commit half of that round, and a late TxnOffsetCommit would move its marks back.
//
// The next stream looks for hanging transactions, and its epoch fences late requests.
type connections struct {
	// intact ends at the first failure, which is its cause.
	intact context.Context
	fail   context.CancelCauseFunc
	dial   dialFunc
}

// newConnections dials as the given client does, with its TLS settings.
func newConnections(like *kgo.Client) *connections {
	c := &connections{dial: like.OptValue(kgo.Dialer).(dialFunc)}
	c.intact, c.fail = context.WithCancelCause(context.Background())
	return c
}

func (c *connections) options() []kgo.Opt {
	return []kgo.Opt{kgo.DialTLSConfig(nil), kgo.Dialer(c.connect)}
}

func (c *connections) err() error { return context.Cause(c.intact) }

// bound returns a context that also ends when a connection fails.
func (c *connections) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.intact, cancel)
	return ctx, func() { stop(); cancel() }
}

func (c *connections) connect(ctx context.Context, network, address string) (net.Conn, error) {
	if err := c.err(); err != nil {
		return nil, err
	}
	socket, err := c.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	answers, fill := net.Pipe()
	conn := &watchedConn{Conn: socket, answers: answers, all: c}
	// The client reads only when it expects an answer, and would not notice that an idle connection was closed.
	go func() {
		_, err := io.Copy(fill, socket)
		conn.note(cmp.Or(err, io.EOF))
		conn.readErr.Store(&err)
		_ = fill.Close()
	}()
	return conn, nil
}

// watchedConn reports its failure to connections, and writes nothing after the failure of any connection.
type watchedConn struct {
	net.Conn
	// answers gives what the broker sent, and readErr is why that ended.
	answers net.Conn
	readErr atomic.Pointer[error]
	all     *connections
	// A connection counts from its first answer until the client closes it. Before that, it may be to a broker that is down.
	answered, closed atomic.Bool
}

func (w *watchedConn) note(err error) {
	if err != nil && w.answered.Load() && !w.closed.Load() {
		w.all.fail(fmt.Errorf("the connection to Kafka broker %s failed: %w", w.RemoteAddr(), err))
	}
}

func (w *watchedConn) Read(p []byte) (int, error) {
	n, err := w.answers.Read(p)
	if n > 0 {
		w.answered.Store(true)
	}
	if cause := w.readErr.Load(); err != nil && cause != nil {
		err = cmp.Or(*cause, err)
	}
	w.note(err)
	return n, err
}

func (w *watchedConn) Write(p []byte) (int, error) {
	if err := w.all.err(); err != nil {
		return 0, err
	}
	n, err := w.Conn.Write(p)
	w.note(err)
	return n, err
}

func (w *watchedConn) Close() error {
	w.closed.Store(true)
	_ = w.answers.Close()
	return w.Conn.Close()
}

func (w *watchedConn) SetReadDeadline(t time.Time) error { return w.answers.SetReadDeadline(t) }

func (w *watchedConn) SetDeadline(t time.Time) error {
	return cmp.Or(w.SetReadDeadline(t), w.SetWriteDeadline(t))
}
