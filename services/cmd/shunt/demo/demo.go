// Package demo runs the four services on embedded Kafka and Redis, and shows
// what goes where. But for Traffic.Write, it reaches no server outside the process.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	ingestv1 "github.com/shunt-cdc/shunt/gen/shunt/ingest/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/lines"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/demo/embedded"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// Demo is what both kinds of demo need.
type Demo struct {
	// Services runs all four until ctx ends.
	Services func(ctx context.Context, cfg *config.Config, log *slog.Logger) error
	Out      *os.File
	Log      *slog.Logger
}

const sourceTopic = "ODS_BASE_DB"

// maxBatchBytes holds the longest line of a file, with its framing.
const maxBatchBytes = lines.MaxBytes + 1<<20

// stage is the embedded servers, a pipeline file that names them, and clients.
type stage struct {
	servers *embedded.Servers
	cfg     *config.Config
	kafka   *kgo.Client
	router  routerv1.RouterClient
	ingest  ingestv1.IngestClient
}

// withStage calls use with a stage whose pipeline file ends in body. The file
// is written out, so that other commands can be pointed at the demo.
func withStage(body string, broker []kfake.Opt, use func(*stage) error) error {
	servers, err := embedded.Start(broker...)
	if err != nil {
		return err
	}
	defer servers.Close()
	dir, err := os.MkdirTemp("", "shunt-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	s := &stage{servers: servers}
	if s.cfg, err = writePipeline(filepath.Join(dir, "shunt.yaml"), servers, body); err != nil {
		return err
	}
	if s.kafka, err = kafkaconn.Open(s.cfg, kgo.ProducerBatchMaxBytes(maxBatchBytes)); err != nil {
		return err
	}
	defer s.kafka.Close()
	routerConn, routerErr := rpc.Dial(s.cfg, config.Router)
	ingestConn, ingestErr := rpc.Dial(s.cfg, config.Ingest)
	if err := errors.Join(routerErr, ingestErr); err != nil {
		return err
	}
	defer routerConn.Close()
	defer ingestConn.Close()
	s.router, s.ingest = routerv1.NewRouterClient(routerConn), ingestv1.NewIngestClient(ingestConn)
	return use(s)
}

func writePipeline(file string, servers *embedded.Servers, body string) (*config.Config, error) {
	var text strings.Builder
	fmt.Fprintf(&text, "pipeline: demo\nkafka: {brokers: [%q]}\nredis: {url: %q}\nservices:\n", servers.Brokers()[0], servers.RedisURL())
	for _, name := range config.ServiceNames {
		// Not the default ports, which a real Shunt may hold. Each stays taken until all are chosen.
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		fmt.Fprintf(&text, "  %s: {listen: %q}\n", name, listener.Addr())
	}
	if err := os.WriteFile(file, []byte(text.String()+body), 0o600); err != nil {
		return nil, err
	}
	return config.Load(file)
}

// run runs the services for as long as show runs. If they fail, show's context ends.
func (d Demo) run(ctx context.Context, s *stage, show func(context.Context) error) error {
	// The services outlast an interrupt, so that show can still ask them for its last words.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return d.Services(serving, s.cfg, d.Log) })
	tasks.Go(func() error {
		defer stop()
		return show(ctx)
	})
	return tasks.Wait()
}

func (s *stage) stats(ctx context.Context) (*routerv1.GetStatsResponse, error) {
	return s.router.GetStats(ctx, &routerv1.GetStatsRequest{}, grpc.WaitForReady(true))
}

// position is how many of a topic's records every sink holds, as the offsets hash tells.
func (s *stage) position(topic string) (n int) {
	_, _ = fmt.Sscan(s.servers.Redis.HGet(rediskey.Offsets(s.cfg, topic, s.cfg.Kafka.Group), "0"), &n) // No field yet means 0.
	return n
}

// stuckAfter is how long the flow may stand still before the demo gives up.
const stuckAfter = time.Minute

// waitFor waits until every sink holds the topic's first n records.
func (s *stage) waitFor(ctx context.Context, topic string, n int) error {
	for at, moved := 0, time.Now(); at < n; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("interrupted after %d of %d messages", at, n)
		case <-time.After(20 * time.Millisecond):
		}
		if now := s.position(topic); now > at {
			at, moved = now, time.Now()
		}
		if time.Since(moved) > stuckAfter {
			status, err := s.ingest.GetStatus(ctx, &ingestv1.GetStatusRequest{})
			return fmt.Errorf("the flow stopped after %d of %d messages: %w", at, n, cmp.Or(err, errors.New(status.GetProblem())))
		}
	}
	return nil
}
