// Package demo runs the four services on embedded Kafka and Redis, and shows where each message goes. Except
// for Traffic.Write, it connects to no server outside the process.
//
// Read demo.go first. live.go is the demo with sample traffic, and input.go is the demo with a file of the
// user's messages.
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

// Demo holds what RunLive and RunFile both need.
type Demo struct {
	// Services runs all four services until ctx ends.
	Services func(ctx context.Context, cfg *config.Config, log *slog.Logger) error
	Out      *os.File
	Log      *slog.Logger
}

const sourceTopic = "ODS_BASE_DB"

// maxRecordBatchBytes is large enough for the longest line that an input file may have, plus the headers of
// its record batch.
const maxRecordBatchBytes = lines.MaxBytes + 1<<20

// environment is what a demo runs in: the embedded servers, a pipeline file that names them, and clients of
// Kafka and the services.
type environment struct {
	servers *embedded.Servers
	cfg     *config.Config
	kafka   *kgo.Client
	router  routerv1.RouterClient
	ingest  ingestv1.IngestClient
}

// withEnvironment sets up an environment, calls use, and removes the environment again. body is the last part
// of the pipeline file, with the sources and routes. The file is written to disk, so that the user can run
// other shunt commands against the demo.
func withEnvironment(body string, broker []kfake.Opt, use func(*environment) error) error {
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

	env := &environment{servers: servers}
	if env.cfg, err = writePipeline(filepath.Join(dir, "shunt.yaml"), servers, body); err != nil {
		return err
	}
	if env.kafka, err = kafkaconn.Open(env.cfg, kgo.ProducerBatchMaxBytes(maxRecordBatchBytes)); err != nil {
		return err
	}
	defer env.kafka.Close()
	routerConn, routerErr := rpc.Dial(env.cfg, config.Router)
	ingestConn, ingestErr := rpc.Dial(env.cfg, config.Ingest)
	if err := errors.Join(routerErr, ingestErr); err != nil {
		return err
	}
	defer routerConn.Close()
	defer ingestConn.Close()
	env.router, env.ingest = routerv1.NewRouterClient(routerConn), ingestv1.NewIngestClient(ingestConn)
	return use(env)
}

// writePipeline writes and loads a pipeline file that names the embedded servers, and a free port for each
// service.
func writePipeline(file string, servers *embedded.Servers, body string) (*config.Config, error) {
	var text strings.Builder
	fmt.Fprintf(&text, "pipeline: demo\nkafka: {brokers: [%q]}\nredis: {url: %q}\nservices:\n", servers.Brokers()[0], servers.RedisURL())
	for _, name := range config.ServiceNames {
		// A real Shunt may be using the default ports. Each listener stays open until all ports are chosen, so
		// that no port is chosen twice.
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

// runWithServices runs the services until show returns. If the services fail, the context of show ends.
func (d Demo) runWithServices(ctx context.Context, env *environment, show func(context.Context) error) error {
	// The services keep running after an interrupt, so that show can still ask them for the final counts.
	servicesCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return d.Services(servicesCtx, env.cfg, d.Log) })
	tasks.Go(func() error {
		defer stop()
		return show(ctx)
	})
	return tasks.Wait()
}

func (env *environment) routerStats(ctx context.Context) (*routerv1.GetStatsResponse, error) {
	return env.router.GetStats(ctx, &routerv1.GetStatsRequest{}, grpc.WaitForReady(true))
}

// committedOffset returns the offset of the topic's only partition from the offsets hash. Every sink holds all
// records below that offset.
func (env *environment) committedOffset(topic string) (n int) {
	_, _ = fmt.Sscan(env.servers.Redis.HGet(rediskey.Offsets(env.cfg, topic, env.cfg.Kafka.Group), "0"), &n) // Before the first commit the field is missing, and n stays 0.
	return n
}

// stallTimeout is how long waitDelivered may see no progress before it returns an error.
const stallTimeout = time.Minute

// waitDelivered waits until every sink holds the topic's first n records.
func (env *environment) waitDelivered(ctx context.Context, topic string, n int) error {
	for delivered, lastProgress := 0, time.Now(); delivered < n; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("interrupted after %d of %d messages", delivered, n)
		case <-time.After(20 * time.Millisecond):
		}
		if now := env.committedOffset(topic); now > delivered {
			delivered, lastProgress = now, time.Now()
		}
		if time.Since(lastProgress) > stallTimeout {
			status, err := env.ingest.GetStatus(ctx, &ingestv1.GetStatusRequest{})
			return fmt.Errorf("the flow stopped after %d of %d messages: %w", delivered, n, cmp.Or(err, errors.New(status.GetProblem())))
		}
	}
	return nil
}
