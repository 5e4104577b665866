// Package preflight implements `shunt check`: it looks for what would go wrong if a pipeline started now. It
// needs no running service, and writes no record, key or offset.
//
// Read Run first. It lists the checks in their order.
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

// The values of Result.Verdict. Only Fail counts as a finding, which makes `shunt check` exit with 1.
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

const checkTimeout = 2 * kafkaconn.RequestTimeout

// checker holds the clients that the checks use, and collects the results.
type checker struct {
	Options
	kafka *kgo.Client
	admin *kadm.Client
	redis *redis.Client
	// sources are the source topics that exist.
	sources kadm.TopicDetails

	// currentCheck is the name of the running check. report puts it in each result.
	currentCheck string
	results      []Result
}

// Run runs the checks and returns their results. It skips a check that depends on an earlier check that could
// not be completed. A failed check is a result. An error means that the pipeline file has a mistake, or that
// ctx has ended.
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
	topicsListed := c.runCheck(ctx, "kafka", c.checkKafkaReachable) && c.runCheck(ctx, "topics", c.checkSourceTopics)
	if topicsListed {
		c.runCheck(ctx, "kafka permissions", c.checkKafkaPermissions)
		c.runCheck(ctx, "group", c.checkGroup)
	}
	if c.runCheck(ctx, "redis", c.checkRedisReachable) {
		c.runCheck(ctx, "redis settings", c.checkRedisSettings)
		c.runCheck(ctx, "redis permissions", c.checkRedisPermissions)
		c.runCheck(ctx, "table sets", c.checkTableSets)
		if topicsListed {
			c.runCheck(ctx, "deployment", c.checkDeployment)
		}
		if topicsListed && c.runCheck(ctx, "offsets", c.checkOffsets) {
			// This check uses the outer context, because Options.Watch may be longer than checkTimeout.
			c.runCheck(ctx, "old job", func(context.Context) (string, error) { return c.checkNoOtherWriter(ctx) })
		}
	}
	for _, store := range sinks.Stores {
		if store.Name() == mark.Redis || store.RequireSettings(c.Config) != nil {
			continue // Redis was checked above. A store without settings is not used by the pipeline.
		}
		client, err := store.Connect(c.Config, c.redis)
		if err != nil {
			return nil, err
		}
		c.runCheck(ctx, store.Name(), func(ctx context.Context) (string, error) { return "it answers", client.Ping(ctx) })
		client.Close()
	}
	return c.results, ctx.Err()
}

// runCheck runs one check. The check may call report itself. If it does not, the text that it returns is
// reported as OK, unless that text is empty. An error from the check is reported as Fail.
//
// runCheck returns true if the check returned no error, even if the check reported a Fail.
func (c *checker) runCheck(ctx context.Context, name string, check func(context.Context) (string, error)) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	c.currentCheck = name
	reported := len(c.results)
	okDetail, err := check(ctx)
	if err != nil {
		c.report(Fail, "%s", rpc.Message(err))
	} else if len(c.results) == reported && okDetail != "" {
		c.report(OK, "%s", okDetail)
	}
	return err == nil
}

func (c *checker) report(verdict, format string, args ...any) {
	c.results = append(c.results, Result{verdict, c.currentCheck, fmt.Sprintf(format, args...)})
}
