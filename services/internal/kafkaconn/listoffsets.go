package kafkaconn

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Lister is one of kadm's methods that list offsets, such as ListStartOffsets.
type Lister func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error)

// ListOffsets returns an offset for each of the partitions. It ignores errors in other partitions of the same
// topics.
func ListOffsets(ctx context.Context, list Lister, partitions []mark.Partition) (map[mark.Partition]int64, error) {
	offsets := map[mark.Partition]int64{}
	if len(partitions) == 0 {
		return offsets, nil
	}
	listed, listErr := list(ctx, Topics(partitions)...)
	for _, p := range partitions {
		var err error
		if offsets[p], err = OffsetFromList(listed, listErr, p); err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

// OffsetFromList returns one partition's offset, given the result and the error of a Lister.
func OffsetFromList(listed kadm.ListedOffsets, listErr error, p mark.Partition) (int64, error) {
	result, found := listed.Lookup(p.Topic, p.Number)
	if !found {
		result.Err = cmp.Or[error](listErr, kerr.UnknownTopicOrPartition)
	}
	if result.Err != nil {
		return 0, fmt.Errorf("listing the offsets of %s: %w", p, result.Err)
	}
	return result.Offset, nil
}
