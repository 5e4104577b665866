// Package kafkaconn makes franz-go clients for the pipeline's cluster.
package kafkaconn

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// Patience is how long a broker may stay silent, beyond the time that a request asks it to wait.
const Patience = 5 * time.Second

// Open returns a client, which connects on first use. The options come after the shared ones.
func Open(cfg *config.Config, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(cfg.Kafka.Brokers...),
		kgo.ClientID("shunt-" + cfg.Name()),
		kgo.DisableClientMetrics(),
		kgo.DialTimeout(Patience),
		kgo.RequestTimeoutOverhead(Patience),
		// The defaults, 5 s each, would be added to every recovery.
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.RetryBackoffFn(func(failures int) time.Duration {
			return min(20*time.Millisecond<<min(failures, 5), 500*time.Millisecond)
		}),
	}, options...)...)
}

// SourceOptions make a client read exactly the committed records, from exactly the offsets asked for.
func SourceOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Without them, the position would stop short of a transaction's marker.
		kgo.KeepControlRecords(),
		// The default skips past an offset that is out of range.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	}
}
