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

// connectionMonitor stops a stream's producer permanently once one of the producer's connections has failed.
// Without the monitor, the client would reconnect and continue, which is unsafe for two reasons:
//
//   - The broker may have restarted and left the last transaction hanging. The marker of the
//     next transaction would then commit or abort the hanging transaction too.
//   - The client repeats a request that got no response. Under transaction version 1, the original request could still arrive in the
//     next round. A late EndTxn would commit half of that round, and a late TxnOffsetCommit would move that round's marks back.
//
// A new stream is safe: it looks for hanging transactions, and its higher producer epoch fences the late requests.
type connectionMonitor struct {
	// healthy ends when the first connection fails. That failure is the context's cause.
	healthy context.Context
	fail    context.CancelCauseFunc
	dial    dialFunc
}

// newConnectionMonitor returns a monitor that dials with the admin client's dialer, which includes the TLS settings.
func newConnectionMonitor(admin *kgo.Client) *connectionMonitor {
	m := &connectionMonitor{dial: admin.OptValue(kgo.Dialer).(dialFunc)}
	m.healthy, m.fail = context.WithCancelCause(context.Background())
	return m
}

// clientOptions make a client open its connections through the monitor. The client's own TLS is turned off, because dial already does TLS.
func (m *connectionMonitor) clientOptions() []kgo.Opt {
	return []kgo.Opt{kgo.DialTLSConfig(nil), kgo.Dialer(m.connect)}
}

// err returns the first failure of a connection, or nil if no connection has failed.
func (m *connectionMonitor) err() error { return context.Cause(m.healthy) }

// cancelOnFailure returns a context that also ends when a connection fails.
func (m *connectionMonitor) cancelOnFailure(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.healthy, cancel)
	return ctx, func() { stop(); cancel() }
}

// connect is the client's dialer. It refuses to dial once a connection has failed.
func (m *connectionMonitor) connect(ctx context.Context, network, address string) (net.Conn, error) {
	if err := m.err(); err != nil {
		return nil, err
	}
	socket, err := m.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	responses, pipeWriter := net.Pipe()
	conn := &monitoredConn{Conn: socket, responses: responses, monitor: m}
	// The client reads only while it expects a response, so it would not notice that the broker closed an idle
	// connection. This goroutine reads all the time, and passes the bytes to the client through the pipe.
	go func() {
		_, err := io.Copy(pipeWriter, socket)
		conn.reportError(cmp.Or(err, io.EOF))
		conn.readErr.Store(&err)
		_ = pipeWriter.Close()
	}()
	return conn, nil
}

// monitoredConn is a connection that reports its failure to the monitor. It writes nothing after any of the monitor's connections has failed.
type monitoredConn struct {
	net.Conn
	// responses is the pipe with the bytes that the broker sent. readErr is the error that ended the reading of the socket.
	responses net.Conn
	readErr   atomic.Pointer[error]
	monitor   *connectionMonitor
	// A failure is reported only after the broker's first response, and before the client closes the connection.
	// A failure before the first response may only mean that the client tried a broker that is down.
	responded, closed atomic.Bool
}

func (c *monitoredConn) reportError(err error) {
	if err != nil && c.responded.Load() && !c.closed.Load() {
		c.monitor.fail(fmt.Errorf("the connection to Kafka broker %s failed: %w", c.RemoteAddr(), err))
	}
}

func (c *monitoredConn) Read(p []byte) (int, error) {
	n, err := c.responses.Read(p)
	if n > 0 {
		c.responded.Store(true)
	}
	if cause := c.readErr.Load(); err != nil && cause != nil {
		err = cmp.Or(*cause, err)
	}
	c.reportError(err)
	return n, err
}

func (c *monitoredConn) Write(p []byte) (int, error) {
	if err := c.monitor.err(); err != nil {
		return 0, err
	}
	n, err := c.Conn.Write(p)
	c.reportError(err)
	return n, err
}

func (c *monitoredConn) Close() error {
	c.closed.Store(true)
	_ = c.responses.Close()
	return c.Conn.Close()
}

func (c *monitoredConn) SetReadDeadline(t time.Time) error { return c.responses.SetReadDeadline(t) }

func (c *monitoredConn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}
