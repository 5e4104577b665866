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

// spareTable starts in no set, so that the reader can add it and see it flow.
const spareTable = "cart_info"

// Live runs sample traffic and shows the counts as they grow, until the traffic or ctx ends.
func (d Demo) Live(ctx context.Context, traffic Traffic) error {
	// The broker keeps records in memory, and a demo may be left running.
	retention := kfake.BrokerConfigs(map[string]string{"log.retention.ms": fmt.Sprint((10 * time.Minute).Milliseconds())})
	return withStage(livePipeline, []kfake.Opt{retention}, func(s *stage) error {
		generator := traffic.generator()
		facts := slices.DeleteFunc(generator.FactTables(), func(table string) bool { return table == spareTable })
		for set, tables := range map[string][]string{factSet: facts, dimensionSet: generator.DimensionTables()} {
			if _, err := s.servers.Redis.SetAdd(set, tables...); err != nil {
				return err
			}
		}
		if err := createTopic(ctx, s.kafka, sourceTopic, 1, nil); err != nil {
			return err
		}
		page, err := rpc.ListenHTTP(s.cfg, "the flow page", "127.0.0.1:0")
		if err != nil {
			return err
		}
		fmt.Fprint(d.Out, s.introduction("http://"+page.Addr().String()))
		return d.run(ctx, s, func(ctx context.Context) error {
			tasks, running := errgroup.WithContext(ctx)
			watching, stop := context.WithCancel(running)
			tasks.Go(func() error {
				defer stop()
				sent, err := traffic.produce(running, s.kafka, sourceTopic, generator.Next)
				if err != nil || running.Err() != nil {
					return err
				}
				return s.waitFor(running, sourceTopic, sent)
			})
			tasks.Go(func() error { return d.watch(watching, s) })
			tasks.Go(func() error { return ui.Serve(watching, s.cfg, page, d.Log) })
			return tasks.Wait()
		})
	})
}

func (s *stage) introduction(page string) string {
	return strings.NewReplacer(
		"KAFKA", s.cfg.Kafka.Brokers[0], "PORT", s.servers.Redis.Port(), "FILE", s.cfg.File,
		"KEEPER", s.cfg.Service(config.OffsetKeeper).Address, "PAGE", page,
	).Replace(`Shunt is splitting a made-up shop's Maxwell changes, on an embedded Kafka and Redis.

  ` + sourceTopic + ` ─▶ ingest ─▶ router ─▶ publisher ─▶ facts to Kafka, dimensions to Redis
                   └─▶ offset-keeper ─▶ Redis

Watch the flow in a browser: PAGE

Try these in another terminal. The pipeline file is FILE.

  Read facts        kcat -b KAFKA -C -t DWD_ORDER_INFO_I
  Read a dimension  redis-cli -p PORT GET DIM:USER_INFO:1
  Add a table       redis-cli -p PORT SADD ` + factSet + ` ` + spareTable + `
  Send a bad one    echo '{"broken' | kcat -b KAFKA -P -t ` + sourceTopic + `
  See the offsets   grpcurl -plaintext KEEPER shunt.offsetkeeper.v1.OffsetKeeper/Get

`)
}

// watch shows the counts until ctx ends, and then once more. A terminal gets
// them redrawn in place, and a pipe or file a new table now and then.
func (d Demo) watch(ctx context.Context, s *stage) error {
	info, err := d.Out.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("TERM") != "dumb"
	interval := 5 * time.Second
	if terminal {
		interval = 250 * time.Millisecond
	}
	for erase, last := "", false; !last; {
		sleep(ctx, interval)
		last = ctx.Err() != nil
		asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		stats, err := s.stats(asking)
		cancel()
		if err != nil {
			return fmt.Errorf("asking the router for its counts: %w", err)
		}
		text := board(stats, s.position(sourceTopic))
		if !last {
			text += "Ctrl-C ends the demo.\n"
		}
		if !terminal {
			fmt.Fprintln(d.Out, text)
			continue
		}
		// Long lines are cut, not wrapped, or the way back up would be miscounted.
		fmt.Fprint(d.Out, erase, "\x1b[?7l", text, "\x1b[?7h")
		erase = fmt.Sprintf("\x1b[%dF\x1b[J", strings.Count(text, "\n"))
	}
	return nil
}
