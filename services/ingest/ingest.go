// Package ingest is the ingest service. It reads the source partitions that the consumer group assigns to it,
// and sends their records to a router over one gRPC stream. It commits an offset to the offset-keeper ("the
// keeper") only after the router has acked everything below that offset.
//
// The service works in these steps. Read their files in the same order:
//
//  1. Join the group: group.go, attach.go.
//  2. Open a stream: stream.go, open.go.
//  3. Resolve the start positions: positions.go, epochs.go, and package resume.
//  4. Fetch and send: send.go, and package fetch.
//  5. Receive acks: acks.go.
//  6. Commit to the keeper: commit.go.
//
// Steps 4 to 6 run at the same time, each in its own goroutine. They share the record of what was sent, acked
// and committed, in progress.go.
//
// There is one way to recover. Whatever fails or changes, the stream is closed, and a new stream starts at
// step 2.
//
// The other files can be read later. watermarks.go and align.go support the order of changes across
// partitions, rebuild.go holds new records back while Redis is rebuilt, and status.go and metrics.go report
// on the service.
package ingest

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/metrics"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// The bounds of the wait before another attempt to join the group or to open a stream.
const minBackoff, maxBackoff = 20 * time.Millisecond, time.Second

// service holds the clients and the state that last longer than one stream.
type service struct {
	ingestv1.UnimplementedIngestServer
	cfg *config.Config
	log *slog.Logger
	// name is the static group instance id of this ingest. See InstanceName.
	name   string
	kafka  *kgo.Client
	router routerv1.RouterClient
	keeper keeperv1.OffsetKeeperClient

	// startupTopics are the source topics that existed at startup. A source's `start` setting applies only to
	// them.
	startupTopics map[string]bool
	// mayRepeat maps a mark.Partition to the latest *ingestv1.OffsetRange whose outputs may be in Kafka
	// twice.
	mayRepeat sync.Map
	// halt is set while the group belongs to another deployment.
	halt atomic.Pointer[ingestv1.Halt]
	// leaveGroup ends the current call of runGroup.
	leaveGroup context.CancelFunc
	// progress belongs to the latest stream of the current assignment. It is nil while there is no
	// assignment.
	progress atomic.Pointer[progress]
	// groupErrors has the failures to join or stay in the group, and streamErrors has the failures of
	// streams.
	groupErrors, streamErrors logs.RepeatedError
	// timestamps finds and caches the timestamp of each partition's next undelivered record.
	timestamps kafkaconn.Timestamps
	// alignErrors is set while the other partitions wait for a partition that cannot be read. See align.go.
	alignErrors logs.RepeatedError
}

// Run runs the service until ctx ends, and then waits for the acks of what it has sent. It fails if another
// ingest joins the group under the same name.
func Run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	if err := cfg.RequireSources(); err != nil {
		return err
	}
	name, err := InstanceName(cfg)
	if err != nil {
		return err
	}
	s := &service{cfg: cfg, log: log, name: name}
	if s.kafka, err = kafkaconn.Open(cfg); err != nil {
		return err
	}
	defer s.kafka.Close()
	router, err := rpc.Dial(cfg, config.Router)
	if err != nil {
		return err
	}
	defer router.Close()
	keeper, err := rpc.Dial(cfg, config.OffsetKeeper)
	if err != nil {
		return err
	}
	defer keeper.Close()
	s.router, s.keeper = routerv1.NewRouterClient(router), keeperv1.NewOffsetKeeperClient(keeper)

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return metrics.Serve(ctx, cfg, config.Ingest, log, metrics.Collector(s.readMetrics)) })
	tasks.Go(func() error {
		return rpc.Serve(ctx, cfg, config.Ingest, log, func(server grpc.ServiceRegistrar) {
			ingestv1.RegisterIngestServer(server, s)
			// The group is joined only once the port is open. A second copy that was started by mistake has
			// the same name, and must fail on the port before it can replace the first copy in the group.
			tasks.Go(func() error { return s.consume(ctx) })
		})
	})
	return tasks.Wait()
}

// InstanceName returns the name that an ingest has with this configuration on this host: the setting
// services.ingest.name, or else HOST-PORT.
func InstanceName(cfg *config.Config) (string, error) {
	settings := cfg.Service(config.Ingest)
	if settings.Name != "" {
		return settings.Name, nil
	}
	host, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("naming this ingest: %w; set services.ingest.name", err)
	}
	_, port, err := net.SplitHostPort(settings.Listen)
	return host + "-" + port, err
}

// sleep waits for d. It returns false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
