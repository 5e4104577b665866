package overview

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// patience is how long a replica may take. It is longer than a replica's own wait for Kafka.
const patience = 4 * time.Second

// Client keeps its connections between snapshots. Goroutines may share it; they take turns.
type Client struct {
	cfg    *config.Config
	keeper keeperv1.OffsetKeeperClient

	mu sync.Mutex
	// conns is by service. Only the goroutine that polls a service touches its map.
	conns map[string]map[rpc.Replica]*grpc.ClientConn
	// earlier is what the routers said last, which rates are measured from.
	earlier []answer[*routerv1.GetStatsResponse]
}

// New returns a client that asks keeper for offsets. The caller closes that connection.
func New(cfg *config.Config, keeper grpc.ClientConnInterface) *Client {
	c := &Client{cfg: cfg, keeper: keeperv1.NewOffsetKeeperClient(keeper), conns: map[string]map[rpc.Replica]*grpc.ClientConn{}}
	for _, service := range config.ServiceNames {
		c.conns[service] = map[rpc.Replica]*grpc.ClientConn{}
	}
	return c
}

// Close closes the connections to the replicas.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conns := range c.conns {
		closeOthers(conns, nil)
	}
}

// Take returns a snapshot, with the rates since the one before; the first has
// rates of zero. It cannot fail: whatever doesn't answer is in the snapshot.
func (c *Client) Take(ctx context.Context) *Snapshot { return c.Measure(ctx, 0) }

// Measure is Take with rates over the given time, which it spends.
func (c *Client) Measure(ctx context.Context, over time.Duration) *Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	var a answers
	var tasks sync.WaitGroup
	tasks.Go(func() { a.ingests = poll(ctx, c, config.Ingest, getStatus) })
	tasks.Go(func() { a.keepers = poll(ctx, c, config.OffsetKeeper, getHealth) })
	tasks.Go(func() { a.publishers = poll(ctx, c, config.Publisher, getHealth) })
	tasks.Go(func() { a.lag, a.lagErr = c.getLag(ctx, false) })
	tasks.Go(func() {
		if over > 0 {
			c.earlier = poll(ctx, c, config.Router, getStats)
			time.Sleep(over)
		}
		a.routers = poll(ctx, c, config.Router, getStats)
	})
	tasks.Wait()
	a.earlier, c.earlier = c.earlier, a.routers
	s := merge(c.cfg, a)
	// Ages cost the keeper a fetch, so it is asked only for want of an ingest that knows.
	if a.lagErr == nil && slices.ContainsFunc(s.Partitions, func(p Partition) bool { return !p.Open && p.LagRecords != nil && p.LagSeconds == nil }) {
		a.lag, a.lagErr = c.getLag(ctx, true)
		s = merge(c.cfg, a)
	}
	s.Time = time.Now()
	return s
}

func (c *Client) getLag(ctx context.Context, withAge bool) (*keeperv1.GetLagResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.keeper.GetLag(ctx, &keeperv1.GetLagRequest{Group: c.cfg.Kafka.Group, WithAge: withAge})
}

func getStatus(ctx context.Context, conn *grpc.ClientConn) (*ingestv1.GetStatusResponse, error) {
	return ingestv1.NewIngestClient(conn).GetStatus(ctx, &ingestv1.GetStatusRequest{})
}

func getStats(ctx context.Context, conn *grpc.ClientConn) (*routerv1.GetStatsResponse, error) {
	return routerv1.NewRouterClient(conn).GetStats(ctx, &routerv1.GetStatsRequest{})
}

func getHealth(ctx context.Context, conn *grpc.ClientConn) (*healthv1.HealthCheckResponse, error) {
	return healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
}

// answer is what one replica said, or why it said nothing.
type answer[T any] struct {
	address string
	at      time.Time
	value   T
	err     error
}

// poll asks all replicas of a service at once. It looks them up each time, as they come and go.
func poll[T any](ctx context.Context, c *Client, service string, ask func(context.Context, *grpc.ClientConn) (T, error)) []answer[T] {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	replicas, lookupErr := rpc.Replicas(ctx, c.cfg, service)
	conns := c.conns[service]
	closeOthers(conns, replicas)
	answers := make([]answer[T], len(replicas))
	var tasks sync.WaitGroup
	for i, replica := range replicas {
		a := &answers[i]
		a.address = replica.Address
		conn := conns[replica]
		if conn == nil {
			if conn, a.err = replica.Dial(c.cfg); a.err != nil {
				continue
			}
			conns[replica] = conn
		}
		tasks.Go(func() {
			if a.value, a.err = ask(ctx, conn); a.err != nil && ctx.Err() != nil {
				a.err = errors.New("no answer within " + patience.String())
			}
			a.at = time.Now()
		})
	}
	tasks.Wait()
	if lookupErr != nil {
		answers = append(answers, answer[T]{address: c.cfg.Service(service).Address, err: lookupErr})
	}
	return answers
}

func closeOthers(conns map[rpc.Replica]*grpc.ClientConn, keep []rpc.Replica) {
	for replica, conn := range conns {
		if !slices.Contains(keep, replica) {
			_ = conn.Close()
			delete(conns, replica)
		}
	}
}
