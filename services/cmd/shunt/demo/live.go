package demo

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/sync/errgroup"

	"github.com/shunt-cdc/shunt/services/internal/cli/ui"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const livePipeline = `sources:
  - {topic: ` + sourceTopic + `, format: maxwell}
routes:
  - name: facts
    tables_from: ` + factSet + `
    kafka: {topic: "DWD_{TABLE}_{OP}"}
  - name: dimensions
    tables_from: ` + dimensionSet + `
    redis: {key: "DIM:{TABLE}:{pk}"}
`

// unroutedTable is in no table set at the start, so that the user can add it and see its rows flow.
const unroutedTable = "cart_info"

// RunLive runs sample traffic and shows the counts as they grow, until the traffic or ctx ends.
func (d Demo) RunLive(ctx context.Context, traffic Traffic) error {
	// The retention is short, because the embedded broker keeps its records in memory and a demo may be left
	// running.
	retention := kfake.BrokerConfigs(map[string]string{"log.retention.ms": fmt.Sprint((10 * time.Minute).Milliseconds())})
	return withEnvironment(livePipeline, []kfake.Opt{retention}, func(env *environment) error {
		generator := traffic.generator()
		facts := slices.DeleteFunc(generator.FactTables(), func(table string) bool { return table == unroutedTable })
		for set, tables := range map[string][]string{factSet: facts, dimensionSet: generator.DimensionTables()} {
			if _, err := env.servers.Redis.SetAdd(set, tables...); err != nil {
				return err
			}
		}
		if err := createTopic(ctx, env.kafka, sourceTopic, 1, nil); err != nil {
			return err
		}
		page, err := rpc.ListenHTTP(env.cfg, "the flow page", "127.0.0.1:0")
		if err != nil {
			return err
		}
		fmt.Fprint(d.Out, env.introduction("http://"+page.Addr().String()))
		return d.runWithServices(ctx, env, func(ctx context.Context) error {
			tasks, trafficCtx := errgroup.WithContext(ctx)
			displayCtx, stop := context.WithCancel(trafficCtx)
			tasks.Go(func() error {
				defer stop()
				sent, err := traffic.produce(trafficCtx, env.kafka, sourceTopic, generator.Next)
				if err != nil || trafficCtx.Err() != nil {
					return err
				}
				return env.waitDelivered(trafficCtx, sourceTopic, sent)
			})
			tasks.Go(func() error { return d.showLiveCounts(displayCtx, env) })
			tasks.Go(func() error { return ui.Serve(displayCtx, env.cfg, page, d.Log) })
			return tasks.Wait()
		})
	})
}

// introduction returns the text that the live demo starts with. page is the URL of the flow page.
func (env *environment) introduction(page string) string {
	return strings.NewReplacer(
		"KAFKA", env.cfg.Kafka.Brokers[0], "PORT", env.servers.Redis.Port(), "FILE", env.cfg.File,
		"KEEPER", env.cfg.Service(config.OffsetKeeper).Address, "PAGE", page,
	).Replace(`Shunt is splitting a made-up shop's Maxwell changes, on an embedded Kafka and Redis.

  ` + sourceTopic + ` ─▶ ingest ─▶ router ─▶ publisher ─▶ facts to Kafka, dimensions to Redis
                   └─▶ offset-keeper ─▶ Redis

Watch the flow in a browser: PAGE

Try these in another terminal. The pipeline file is FILE.

  Read facts        kcat -b KAFKA -C -t DWD_ORDER_INFO_I
  Read a dimension  redis-cli -p PORT GET DIM:USER_INFO:1
  Add a table       redis-cli -p PORT SADD ` + factSet + ` ` + unroutedTable + `
  Send a bad one    echo '{"broken' | kcat -b KAFKA -P -t ` + sourceTopic + `
  See the offsets   grpcurl -plaintext KEEPER shunt.offsetkeeper.v1.OffsetKeeper/Get

`)
}

// showLiveCounts shows the counts until ctx ends, and then one last time. On a terminal it redraws the table.
// To a pipe or a file it writes a new table every few seconds.
func (d Demo) showLiveCounts(ctx context.Context, env *environment) error {
	info, err := d.Out.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("TERM") != "dumb"
	interval := 5 * time.Second
	if terminal {
		interval = 250 * time.Millisecond
	}
	for erase, last := "", false; !last; {
		sleep(ctx, interval)
		last = ctx.Err() != nil
		callCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		stats, err := env.routerStats(callCtx)
		cancel()
		if err != nil {
			return fmt.Errorf("asking the router for its counts: %w", err)
		}
		text := formatCounts(stats, env.committedOffset(sourceTopic))
		if !last {
			text += "Ctrl-C ends the demo.\n"
		}
		if !terminal {
			fmt.Fprintln(d.Out, text)
			continue
		}
		// The escape codes turn line wrapping off and on again. With wrapped lines, erase would move the cursor up
		// by too few lines.
		fmt.Fprint(d.Out, erase, "\x1b[?7l", text, "\x1b[?7h")
		erase = fmt.Sprintf("\x1b[%dF\x1b[J", strings.Count(text, "\n"))
	}
	return nil
}
