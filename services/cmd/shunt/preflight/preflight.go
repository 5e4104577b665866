// Package preflight looks for what would go wrong if a pipeline started now. It
// needs none of the services, and writes no record, key or offset.
package preflight

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// The verdicts. Only Fail is a finding.
const (
	OK   = "ok"
	Note = "note"
	Fail = "fail"
)

// Result is the outcome of one check.
type Result struct {
	Verdict string `json:"verdict"`
	Check   string `json:"check"`
	Detail  string `json:"detail"`
}

// Options says what to check.
type Options struct {
	Config *config.Config
	Keeper keeperv1.OffsetKeeperClient
	// Instance is the name of an ingest on this host.
	Instance string
	// Watch is how long to watch the offsets hash for another writer.
	Watch time.Duration
}

const stepTimeout = 2 * kafkaconn.RequestTimeout

type checker struct {
	Options
	kafka *kgo.Client
	admin *kadm.Client
	redis *redis.Client
	// sources are the source topics that exist.
	sources kadm.TopicDetails

	// check names the step that is running.
	check   string
	results []Result
}

// Run makes every check that doesn't rest on one that failed. Its error is a mistake in the file.
func Run(ctx context.Context, options Options) ([]Result, error) {
	c := &checker{Options: options}
	var err error
	if c.kafka, err = kafkaconn.Open(c.Config); err != nil {
		return nil, err
	}
	defer c.kafka.Close()
	if c.redis, err = redisconn.Open(c.Config); err != nil {
		return nil, err
	}
	defer c.redis.Close()
	c.admin = kadm.NewClient(c.kafka)

	c.results = []Result{{OK, "file", c.Config.File + " is valid"}}
	topics := c.step(ctx, "kafka", c.kafkaAnswers) && c.step(ctx, "topics", c.sourcesExist)
	if topics {
		c.step(ctx, "kafka permissions", c.kafkaAllows)
		c.step(ctx, "group", c.groupIsOurs)
	}
	if c.step(ctx, "redis", c.redisAnswers) {
		c.step(ctx, "redis settings", c.redisKeepsRows)
		c.step(ctx, "redis permissions", c.redisAllows)
		c.step(ctx, "table sets", c.setsExist)
		if topics {
			c.step(ctx, "deployment", c.deploymentIsOurs)
		}
		if topics && c.step(ctx, "offsets", c.offsetsFound) {
			// The watch may outlast a step's time.
			c.step(ctx, "old job", func(context.Context) (string, error) { return c.nobodyElseWrites(ctx) })
		}
	}
	for _, store := range sinks.Stores {
		if store.Name() == mark.Redis || store.RequireSettings(c.Config) != nil {
			continue // Redis has been checked above, and the pipeline does not use a store without settings.
		}
		client, err := store.Connect(c.Config, c.redis)
		if err != nil {
			return nil, err
		}
		c.step(ctx, store.Name(), func(ctx context.Context) (string, error) { return "it answers", client.Ping(ctx) })
		client.Close()
	}
	return c.results, ctx.Err()
}

// step runs a check, which returns what to say if it reports nothing itself. It
// says whether the check could be made, whatever it found.
func (c *checker) step(ctx context.Context, name string, check func(context.Context) (string, error)) bool {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	c.check = name
	reported := len(c.results)
	fine, err := check(ctx)
	if err != nil {
		c.report(Fail, "%s", rpc.Message(err))
	} else if len(c.results) == reported && fine != "" {
		c.report(OK, "%s", fine)
	}
	return err == nil
}

func (c *checker) report(verdict, format string, args ...any) {
	c.results = append(c.results, Result{verdict, c.check, fmt.Sprintf(format, args...)})
}
