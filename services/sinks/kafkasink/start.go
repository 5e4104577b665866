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

// The last version of each request that belongs to transaction version 1. A broker takes a later version as the sign of transaction version 2.
const lastProduceOfVersion1, lastTxnOffsetCommitOfVersion1, lastEndTxnOfVersion1 = 11, 4, 4

// requestVersions returns the highest request versions that a producer may use.
func (f clusterFeatures) requestVersions() *kversion.Versions {
	versions := kversion.Stable()
	if !f.transactionVersion2 {
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), lastProduceOfVersion1)
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), lastTxnOffsetCommitOfVersion1)
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), lastEndTxnOfVersion1)
	}
	return versions
}

// startProducer starts a producer under the resolver's transactional id, which fences the id's earlier producers.
// last is the state that resolveAll returned.
func startProducer(ctx context.Context, resolver *hangingResolver, last coordinatorState, options ...kgo.Opt) (*producer, error) {
	p, err := newProducer(resolver.cfg, resolver.features, &resolver.transactionalID, options...)
	if err != nil {
		return nil, err
	}
	if err = p.initID(ctx); err != nil {
		err = fmt.Errorf("starting a transactional producer in Kafka: %w", err)
	} else if last.state != "" && *p.id != (producerID{last.id, last.epoch + 1}) {
		// The epoch is not the expected one, so an earlier stream ran another transaction after resolveAll. That transaction may hang too.
		_, err = resolver.resolveAll(ctx)
	}
	if err != nil {
		p.client.Close()
		return nil, err
	}
	return p, nil
}
