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
	"github.com/shunt-cdc/shunt/services/sinks"
)

// Input is a file of the user's own messages, and how to route them.
type Input struct {
	// File holds one message a line. "-" is standard input.
	File string
	// Format and Topic choose the source. Either may be empty.
	Format, Topic string
	// Config gives the sources and routes. RunFile changes it to name the embedded servers. It may be nil.
	Config *config.Config
	// Sets gives the members of tables_from sets. Each element has the form SET=TABLE,TABLE.
	Sets []string
}

// FlagError means that a field of an Input is invalid, or does not fit the other fields or the pipeline file.
type FlagError struct{ error }

func flagErrorf(format string, args ...any) error { return FlagError{fmt.Errorf(format, args...)} }

// RunFile runs the messages through the services, and prints a summary.
func (d Demo) RunFile(ctx context.Context, in Input) error {
	if in.Topic != "" && !config.LegalTopic(in.Topic) {
		return flagErrorf("--topic: %q is not a name that Kafka allows", in.Topic)
	}
	return withEnvironment(in.defaultPipeline(), nil, func(env *environment) error {
		if in.Config != nil {
			env.cfg = useEmbeddedServers(in.Config, env.cfg)
		}
		if err := cmp.Or(requireEmbeddedSinks(env.cfg), router.Check(env.cfg)); err != nil {
			return err
		}
		topic, err := in.chooseTopic(env.cfg)
		if err != nil {
			return err
		}
		sets, err := in.tableSets(env.cfg)
		if err != nil {
			return err
		}
		loaded, err := env.loadFile(ctx, in.File, topic)
		if err != nil {
			return err
		}
		if err := d.fillSets(env, sets, loaded.tables); err != nil {
			return err
		}
		return d.runWithServices(ctx, env, func(ctx context.Context) error {
			if err := env.waitDelivered(ctx, topic, len(loaded.lineNumbers)); err != nil {
				return err
			}
			return d.summarize(ctx, env, loaded)
		})
	})
}

// defaultPipeline returns the sources and routes to use if the user gives none. They write only to Kafka,
// because a Redis key needs the row's primary key. Many CDC tools name the primary key only in the Kafka key,
// and the input file holds only values.
func (in Input) defaultPipeline() string {
	output := "DWD_{TABLE}_{OP}"
	if d := format.Lookup(in.Format); d != nil && d.EventsOnly {
		output = "DWD_EVENTS"
	}
	return fmt.Sprintf("sources: [{topic: %q, format: %s}]\nroutes: [{name: all, kafka: {topic: %q}}]\n",
		cmp.Or(in.Topic, sourceTopic), cmp.Or(in.Format, format.Maxwell.Name), output)
}

// useEmbeddedServers changes the user's pipeline to run on the embedded servers. It copies the settings to
// keep, and drops all others. So no setting, even one that is added later, can lead the demo to a real server.
func useEmbeddedServers(user, embedded *config.Config) *config.Config {
	user.Pipeline = &pipelinev1.Pipeline{
		Pipeline: embedded.Name(), Sources: user.Sources, Routes: user.Routes,
		Kafka: embedded.Kafka, Redis: embedded.Redis, Services: embedded.Services,
	}
	if len(user.Routes) == 0 {
		user.Routes = embedded.Routes
	}
	for _, route := range user.Routes {
		if route.Kafka != nil {
			route.Kafka.Replicas = 0 // There is one broker.
		}
	}
	return user
}

// requireEmbeddedSinks refuses a route that writes to a store for which the demo has no embedded server.
func requireEmbeddedSinks(cfg *config.Config) error {
	for i, route := range cfg.Routes {
		message := route.ProtoReflect()
		for _, store := range sinks.Stores {
			if store.RequireSettings(cfg) != nil && message.Has(message.Descriptor().Fields().ByTextName(store.Name())) {
				return cfg.Errorf(fmt.Sprintf("routes[%d].%s", i, store.Name()), "the demo runs only Kafka and Redis; to see this route's outputs, use: shunt explain --input")
			}
		}
	}
	return nil
}

// chooseTopic returns the source topic that the file is written to: in.Topic, or else the first source topic
// in the requested format. It also sets that source to start at the earliest offset.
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
		source.Start, source.StartTime = config.Earliest, time.Time{} // A later start would skip the file's messages.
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

// fillSets writes the table sets to Redis. A set for which the user gave no members gets all tables of the
// input.
func (d Demo) fillSets(env *environment, sets map[string][]string, allTables map[string]bool) error {
	for _, set := range slices.Sorted(maps.Keys(sets)) {
		members := sets[set]
		if members == nil {
			fmt.Fprintf(d.Out, "The set %[1]s holds every table of the input. To choose: --tables %[1]s=TABLE,TABLE\n", printable(set))
			// Redis cannot store an empty set, and a missing set would hold the flow. So the set gets one dummy
			// member.
			members = append(slices.Collect(maps.Keys(allTables)), "(none)")
		}
		if _, err := env.servers.Redis.SetAdd(set, members...); err != nil {
			return err
		}
	}
	return nil
}

// loadedFile describes the messages that were written to the source topic.
type loadedFile struct {
	topic, format string
	// lineNumbers has each message's line number in the file, indexed by the message's offset.
	lineNumbers []int
	tables      map[string]bool
}

// loadFile creates the source topics and writes the file to the given topic. The name "-" means standard input.
func (env *environment) loadFile(ctx context.Context, name, topic string) (*loadedFile, error) {
	file := os.Stdin
	if name != "-" {
		var err error
		if file, err = os.Open(name); err != nil {
			return nil, flagErrorf("--input: %w", err)
		}
		defer file.Close()
	}
	limit := strconv.Itoa(maxRecordBatchBytes)
	for _, source := range env.cfg.Sources {
		if err := createTopic(ctx, env.kafka, cmp.Or(source.Topic, topic), 1, map[string]*string{"max.message.bytes": &limit}); err != nil {
			return nil, err
		}
	}

	loaded := &loadedFile{topic: topic, format: env.cfg.SourceOf(topic).Format, tables: map[string]bool{}}
	reader, err := format.New(loaded.format, format.Options{})
	if err != nil {
		return nil, err
	}
	produced := kgo.AbortingFirstErrPromise(env.kafka)
	for line, err := range lines.Read(file) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		changes, _, _ := reader.Read(nil, line.Text) // The router reports an invalid message later, as a dead letter.
		for _, change := range changes {
			loaded.tables[string(change.Table)] = true
		}
		loaded.lineNumbers = append(loaded.lineNumbers, line.Number)
		env.kafka.Produce(ctx, &kgo.Record{Topic: topic, Value: line.Text}, produced.Promise())
	}
	if len(loaded.lineNumbers) == 0 {
		return nil, fmt.Errorf("%s holds no messages", name)
	}
	return loaded, produced.Err()
}
