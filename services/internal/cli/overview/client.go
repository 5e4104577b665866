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

// replicaTimeout is how long a replica may take to respond. It is longer than the replica's own timeout for
// Kafka.
const replicaTimeout = 4 * time.Second

// Client takes snapshots of a pipeline, and keeps its connections open between snapshots. Any goroutine may
// use a Client, which takes one snapshot at a time.
type Client struct {
	cfg    *config.Config
	keeper keeperv1.OffsetKeeperClient

	mu sync.Mutex
	// conns has the connections by service and replica. During a snapshot, each inner map is used only by the
	// goroutine that polls that service.
	conns map[string]map[rpc.Replica]*grpc.ClientConn
	// previousRouters has the routers' last responses. Rates are measured from their counts.
	previousRouters []replicaResponse[*routerv1.GetStatsResponse]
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
		closeAllExcept(conns, nil)
	}
}

// Snapshot returns the current state of the pipeline. Its rates cover the time since the previous snapshot, so
// the first snapshot has rates of zero. Snapshot cannot fail: a replica that does not respond is listed in the
// snapshot with its error.
func (c *Client) Snapshot(ctx context.Context) *Snapshot { return c.SnapshotOver(ctx, 0) }

// SnapshotOver is like Snapshot, but measures the rates over the given window. It blocks for that long. A
// window of 0 gives the same result as Snapshot.
func (c *Client) SnapshotOver(ctx context.Context, window time.Duration) *Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	var r responses
	var tasks sync.WaitGroup
	tasks.Go(func() { r.ingests = pollReplicas(ctx, c, config.Ingest, getStatus) })
	tasks.Go(func() { r.keepers = pollReplicas(ctx, c, config.OffsetKeeper, getHealth) })
	tasks.Go(func() { r.publishers = pollReplicas(ctx, c, config.Publisher, getHealth) })
	tasks.Go(func() { r.lag, r.lagErr = c.getLag(ctx, false) })
	tasks.Go(func() {
		if window > 0 {
			c.previousRouters = pollReplicas(ctx, c, config.Router, getStats)
			time.Sleep(window)
		}
		r.routers = pollReplicas(ctx, c, config.Router, getStats)
	})
	tasks.Wait()
	r.previousRouters, c.previousRouters = c.previousRouters, r.routers
	s := merge(c.cfg, r)
	// To find the age of a partition's oldest unread record, the keeper must fetch that record from Kafka. So
	// the keeper is asked for ages only if some partition has no ingest that reports its age.
	if r.lagErr == nil && slices.ContainsFunc(s.Partitions, func(p Partition) bool { return !p.Open && p.LagRecords != nil && p.LagSeconds == nil }) {
		r.lag, r.lagErr = c.getLag(ctx, true)
		s = merge(c.cfg, r)
	}
	s.Time = time.Now()
	return s
}

func (c *Client) getLag(ctx context.Context, withAge bool) (*keeperv1.GetLagResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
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

// replicaResponse is the response of one replica, or the error of the call to that replica.
type replicaResponse[T any] struct {
	address  string
	received time.Time
	value    T
	err      error
}

// pollReplicas calls all replicas of a service concurrently. It looks up their addresses each time, because
// replicas are added and removed.
func pollReplicas[T any](ctx context.Context, c *Client, service string, call func(context.Context, *grpc.ClientConn) (T, error)) []replicaResponse[T] {
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
	defer cancel()
	replicas, lookupErr := rpc.Replicas(ctx, c.cfg, service)
	conns := c.conns[service]
	closeAllExcept(conns, replicas)
	results := make([]replicaResponse[T], len(replicas))
	var tasks sync.WaitGroup
	for i, replica := range replicas {
		r := &results[i]
		r.address = replica.Address
		conn := conns[replica]
		if conn == nil {
			if conn, r.err = replica.Dial(c.cfg); r.err != nil {
				continue
			}
			conns[replica] = conn
		}
		tasks.Go(func() {
			if r.value, r.err = call(ctx, conn); r.err != nil && ctx.Err() != nil {
				r.err = errors.New("no answer within " + replicaTimeout.String())
			}
			r.received = time.Now()
		})
	}
	tasks.Wait()
	if lookupErr != nil {
		results = append(results, replicaResponse[T]{address: c.cfg.Service(service).Address, err: lookupErr})
	}
	return results
}

func closeAllExcept(conns map[rpc.Replica]*grpc.ClientConn, keep []rpc.Replica) {
	for replica, conn := range conns {
		if !slices.Contains(keep, replica) {
			_ = conn.Close()
			delete(conns, replica)
		}
	}
}
