package demo

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	"github.com/shunt-cdc/shunt/services/internal/cli/lines"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/router"
)

// Input is a file of the user's own messages, and how to route them.
type Input struct {
	// File holds one message a line. "-" is standard input.
	File string
	// Format and Topic choose the source. Either may be empty.
	Format, Topic string
	// Config gives sources and routes, and is changed to name the embedded servers. It may be nil.
	Config *config.Config
	// Sets are members for tables_from sets, each SET=TABLE,TABLE.
	Sets []string
}

// FlagError is an Input whose parts don't fit together.
type FlagError struct{ error }

func flagErrorf(format string, args ...any) error { return FlagError{fmt.Errorf(format, args...)} }

// File runs the messages through the services, and prints a summary.
func (d Demo) File(ctx context.Context, in Input) error {
	if in.Topic != "" && !config.LegalTopic(in.Topic) {
		return flagErrorf("--topic: %q is not a name that Kafka allows", in.Topic)
	}
	return withStage(in.defaultPipeline(), nil, func(s *stage) error {
		if in.Config != nil {
			s.cfg = adopt(in.Config, s.cfg)
		}
		if err := router.Check(s.cfg); err != nil {
			return err
		}
		topic, err := in.chooseTopic(s.cfg)
		if err != nil {
			return err
		}
		sets, err := in.tableSets(s.cfg)
		if err != nil {
			return err
		}
		loaded, err := s.load(ctx, in.File, topic)
		if err != nil {
			return err
		}
		if err := d.fillSets(s, sets, loaded.tables); err != nil {
			return err
		}
		return d.run(ctx, s, func(ctx context.Context) error {
			if err := s.waitFor(ctx, topic, len(loaded.lineNumbers)); err != nil {
				return err
			}
			return d.summarize(ctx, s, loaded)
		})
	})
}

// defaultPipeline routes to Kafka alone: Redis needs a primary key, which many
// tools name only in the Kafka key, and a file of values lacks that.
func (in Input) defaultPipeline() string {
	output := "DWD_{TABLE}_{OP}"
	if in.Format == "json" {
		output = "DWD_EVENTS"
	}
	return fmt.Sprintf("sources: [{topic: %q, format: %s}]\nroutes: [{name: all, kafka: {topic: %q}}]\n",
		cmp.Or(in.Topic, sourceTopic), cmp.Or(in.Format, "maxwell"), output)
}

// adopt moves a user's pipeline onto the stage. It lists what is kept, not what
// is replaced, so that no setting can lead the demo to a real server.
func adopt(own, stage *config.Config) *config.Config {
	own.Pipeline = &pipelinev1.Pipeline{
		Pipeline: stage.Name(), Sources: own.Sources, Routes: own.Routes,
		Kafka: stage.Kafka, Redis: stage.Redis, Services: stage.Services,
	}
	if len(own.Routes) == 0 {
		own.Routes = stage.Routes
	}
	for _, route := range own.Routes {
		if route.Kafka != nil {
			route.Kafka.Replicas = 0 // There is one broker.
		}
	}
	return own
}

func (in Input) chooseTopic(cfg *config.Config) (string, error) {
	topic := in.Topic
	for _, source := range cfg.Sources {
		if in.Format == "" || in.Format == source.Format {
			topic = cmp.Or(topic, source.Topic)
		}
	}
	switch source := cfg.SourceOf(topic); {
	case topic == "":
		return "", flagErrorf("%s names no %s; choose one that a source reads with --topic", cfg.File, strings.TrimSpace(in.Format+" topic"))
	case source == nil:
		return "", flagErrorf("--topic: no source in %s reads %s", cfg.File, topic)
	case in.Format != "" && in.Format != source.Format:
		return "", flagErrorf("--format: %s reads %s as %s", cfg.File, topic, source.Format)
	default:
		source.Start, source.StartTime = config.Earliest, time.Time{} // A later start would skip the file.
		return topic, nil
	}
}

// tableSets returns each set that a route reads, with the members that were given for it.
func (in Input) tableSets(cfg *config.Config) (map[string][]string, error) {
	sets := map[string][]string{}
	for _, route := range cfg.Routes {
		if route.TablesFrom != "" {
			sets[route.TablesFrom] = nil
		}
	}
	for _, given := range in.Sets {
		set, tables, _ := strings.Cut(given, "=")
		if tables == "" {
			return nil, flagErrorf("--tables: expected SET=TABLE,TABLE, found %q", given)
		}
		if _, used := sets[set]; !used {
			return nil, flagErrorf("--tables: no route has tables_from: %s", set)
		}
		for table := range strings.SplitSeq(tables, ",") {
			sets[set] = append(sets[set], strings.TrimSpace(table))
		}
	}
	return sets, nil
}

func (d Demo) fillSets(s *stage, sets map[string][]string, allTables map[string]bool) error {
	for _, set := range slices.Sorted(maps.Keys(sets)) {
		members := sets[set]
		if members == nil {
			fmt.Fprintf(d.Out, "The set %[1]s holds every table of the input. To choose: --tables %[1]s=TABLE,TABLE\n", printable(set))
			// An empty set doesn't exist, and would hold the flow.
			members = append(slices.Collect(maps.Keys(allTables)), "(none)")
		}
		if _, err := s.servers.Redis.SetAdd(set, members...); err != nil {
			return err
		}
	}
	return nil
}

// loadedFile is what was written to the source topic.
type loadedFile struct {
	topic, format string
	// lineNumbers is indexed by offset.
	lineNumbers []int
	tables      map[string]bool
}

// load creates the source topics and writes the file to one of them.
func (s *stage) load(ctx context.Context, name, topic string) (*loadedFile, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		if file, err = os.Open(name); err != nil {
			return nil, flagErrorf("--input: %w", err)
		}
		defer file.Close()
	}
	limit := strconv.Itoa(maxBatchBytes)
	for _, source := range s.cfg.Sources {
		if err := createTopic(ctx, s.kafka, cmp.Or(source.Topic, topic), 1, map[string]*string{"max.message.bytes": &limit}); err != nil {
			return nil, err
		}
	}

	loaded := &loadedFile{topic: topic, format: s.cfg.SourceOf(topic).Format, tables: map[string]bool{}}
	reader, err := format.New(loaded.format, format.Options{})
	if err != nil {
		return nil, err
	}
	produced := kgo.AbortingFirstErrPromise(s.kafka)
	for line, err := range lines.Read(file) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		changes, _, _ := reader.Read(nil, line.Text) // The router reports the errors.
		for _, change := range changes {
			loaded.tables[string(change.Table)] = true
		}
		loaded.lineNumbers = append(loaded.lineNumbers, line.Number)
		s.kafka.Produce(ctx, &kgo.Record{Topic: topic, Value: line.Text}, produced.Promise())
	}
	if len(loaded.lineNumbers) == 0 {
		return nil, fmt.Errorf("%s holds no messages", name)
	}
	return loaded, produced.Err()
}
