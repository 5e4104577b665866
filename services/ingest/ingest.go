// Package ingest is the ingest service. It joins the consumer group, and for
// each assignment keeps one stream open to a router: it resumes at the lowest
// of the sinks' positions, sends batches, and commits what is acked to the keeper.
//
// There is one way to recover. Whatever goes wrong or changes, the stream is
// closed and a new one is opened.
package ingest

import (
	"context"
	"errors"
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

// The wait before another stream, after one that failed.
const minBackoff, maxBackoff = 20 * time.Millisecond, time.Second

type service struct {
	ingestv1.UnimplementedIngestServer
	cfg    *config.Config
	log    *slog.Logger
	name   string
	kafka  *kgo.Client
	router routerv1.RouterClient
	keeper keeperv1.OffsetKeeperClient

	// startupTopics are the source topics that existed at startup. Only they take the source's start.
	startupTopics map[string]bool
	// mayRepeat maps a mark.Partition to the latest *ingestv1.OffsetRange whose facts may be in Kafka twice.
	mayRepeat sync.Map
	// halt is set while the group belongs to another deployment. leaveGroup ends the current membership.
	halt       atomic.Pointer[ingestv1.Halt]
	leaveGroup context.CancelFunc
	// progress is that of the latest stream of the current assignment, if any.
	progress atomic.Pointer[progress]
	// groupErrors is with joining the group, and trouble with the streams.
	groupErrors, streamErrors logs.RepeatedError
	timestamps                kafkaconn.Timestamps
	// alignErrors is set while the partitions wait for one that cannot be read.
	alignErrors logs.RepeatedError
}

// Run reads until ctx ends, and then drains. It fails if another ingest takes its name.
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
		return rpc.Serve(ctx, cfg, config.Ingest, log, func(server *grpc.Server) {
			ingestv1.RegisterIngestServer(server, s)
			// Only now that the port is ours: a second copy started by mistake must not take the first one's place.
			tasks.Go(func() error { return s.consume(ctx) })
		})
	})
	return tasks.Wait()
}

// InstanceName returns the name that an ingest has with this file on this host.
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

// consume is a member of the group for as long as the group belongs to this deployment.
func (s *service) consume(ctx context.Context) error {
	for {
		for wait := minBackoff; !s.checkSourceTopics(ctx) || !s.mayJoin(ctx); wait = min(2*wait, maxBackoff/2) {
			if !sleep(ctx, wait) {
				return nil
			}
		}
		var joined context.Context
		joined, s.leaveGroup = context.WithCancel(ctx)
		err := s.runGroup(joined)
		if s.leaveGroup(); err != nil || ctx.Err() != nil {
			return err
		}
	}
}

// checkSourceTopics says whether there is a topic to read. The group can't be joined without one.
func (s *service) checkSourceTopics(ctx context.Context) bool {
	limited, cancel := context.WithTimeout(ctx, kafkaconn.RequestTimeout)
	defer cancel()
	topics, err := kafkaconn.SourceTopics(limited, s.kafka, s.cfg)
	if err == nil && s.startupTopics == nil {
		s.startupTopics = map[string]bool{}
		for name := range topics {
			s.startupTopics[name] = true
		}
	}
	if err == nil && len(topics) == 0 {
		err = errors.New("none of the source topics exists")
	}
	if err != nil && ctx.Err() == nil {
		s.groupErrors.Warn(s.log, "waiting for Kafka", err)
	}
	return err == nil
}

// runStreams keeps a stream open for an assignment until ctx ends.
func (s *service) runStreams(ctx context.Context, a assignment) {
	s.progress.Store(newProgress(a.partitions))
	defer s.progress.Store(nil)
	for wait := minBackoff; ; wait = min(2*wait, maxBackoff) {
		healthy, err := s.runStream(ctx, a)
		if healthy {
			wait = minBackoff
		}
		switch {
		case ctx.Err() != nil:
			if err != nil && !errors.Is(err, context.Canceled) {
				s.log.Warn("stream did not drain; its last batches will be read again", "err", rpc.Message(err))
			}
			return
		case s.halt.Load() != nil:
			s.leaveGroup()
		case errors.As(err, new(reopenReason)):
			s.log.Info("reopening the stream", "why", err)
		default:
			s.streamErrors.Warn(s.log, "flow held, retrying", err)
		}
		sleep(ctx, wait)
	}
}

// reopenReason ends a stream for a reason that is no fault.
type reopenReason string

func (c reopenReason) Error() string { return string(c) }

// sleep returns false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
