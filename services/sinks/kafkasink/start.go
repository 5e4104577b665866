package kafkasink

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// startTimeout bounds the start of a transactional producer, which may have to wait until another producer's transaction times out.
func startTimeout(cfg *config.Config) time.Duration { return 2 * cfg.Kafka.SessionTimeout.AsDuration() }

// clusterFeatures says which transaction features a Kafka cluster supports.
type clusterFeatures struct {
	transactionVersion2 bool
	// describesTransactions is true from Kafka 3.0 on.
	describesTransactions bool
}

func readFeatures(ctx context.Context, admin *kgo.Client) (clusterFeatures, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "shunt", "1"
	resp, err := req.RequestWith(ctx, admin)
	if err != nil {
		return clusterFeatures{}, err
	}
	return clusterFeatures{
		transactionVersion2: slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
			return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
		}),
		describesTransactions: kversion.FromApiVersionsResponse(resp).HasKey(kmsg.DescribeTransactions.Int16()),
	}, kerr.ErrorForCode(resp.ErrorCode)
}

// requestVersions returns the highest request versions that the producer may use. Below transaction version 2, it limits the
// version of TxnOffsetCommit, because some brokers offer later versions and then refuse them. That limit makes the
// whole client use the older transaction protocol, so a cluster with transaction version 2 must not get the limit.
func (f clusterFeatures) requestVersions() *kversion.Versions {
	versions := kversion.Stable()
	if !f.transactionVersion2 {
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	}
	return versions
}

// startProducer returns a client whose producer has started under the resolver's transactional id, which fences the id's earlier producers.
// last is the state that resolveAll returned.
func startProducer(ctx context.Context, ts *topicCache, resolver *hangingResolver, last coordinatorState, options ...kgo.Opt) (*kgo.Client, error) {
	client, err := ts.newClient(append(options,
		kgo.MaxVersions(resolver.features.requestVersions()),
		kgo.TransactionalID(resolver.transactionalID),
		kgo.TransactionTimeout(resolver.cfg.Kafka.SessionTimeout.AsDuration()),
		kgo.ConcurrentTransactionsBackoff(5*time.Millisecond),
	)...)
	if err != nil {
		return nil, err
	}
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		err = fmt.Errorf("starting a transactional producer in Kafka: %w", err)
	} else if last.state != "" && (id != last.id || epoch != last.epoch+1) {
		// The epoch is not the expected one, so an earlier stream ran another transaction after resolveAll. That transaction may hang too.
		_, err = resolver.resolveAll(ctx)
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}
