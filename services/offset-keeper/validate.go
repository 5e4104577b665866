package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks"
)

// The limits of one request.
const (
	maxPartitions                = 100_000
	maxSinks                     = 16
	maxRequestIDBytes            = 128
	maxGroupBytes                = 255
	defaultPageSize, maxPageSize = 100, 1000
	// maxNumber is the highest timeline or offset. It leaves room to add to either without an
	// overflow.
	maxNumber = 1 << 62
)

var errPageToken = rpc.Invalidf("page_token: expected the next_page_token of an earlier response")

var legalSink = regexp.MustCompile(`^[a-z0-9_-]{1,64}$`)

// checkPartitions validates the partition list of an Open, Commit or Seek request. It checks the
// list's length, the names and duplicates, and calls check for each entry. It returns the
// partitions of the entries.
func checkPartitions[E mark.PartitionMessage](s *service, group string, entries []E, check func(E) error) ([]mark.Partition, error) {
	if len(entries) == 0 || len(entries) > maxPartitions {
		return nil, rpc.Invalidf("partitions: expected 1 to %d, found %d", maxPartitions, len(entries))
	}
	partitions := make([]mark.Partition, len(entries))
	seen := map[mark.Partition]bool{}
	for i, entry := range entries {
		p := mark.PartitionOf(entry)
		if err := s.checkNames(group, p.Topic); err != nil {
			return nil, err
		}
		if p.Number < 0 || seen[p] {
			return nil, rpc.Invalidf("partitions[%d]: %s is negative or given twice", i, p)
		}
		if err := check(entry); err != nil {
			return nil, rpc.Invalidf("partitions[%d]: %v", i, err)
		}
		partitions[i], seen[p] = p, true
	}
	return partitions, nil
}

// checkSinks validates sink names. The pipeline's group accepts only the sinks that Shunt has.
// Otherwise a typo, or a consumer that forgot to name its own group, would add a sink to the
// pipeline.
func (s *service) checkSinks(group string, names []string) error {
	if len(names) > maxSinks {
		return rpc.Invalidf("sinks: expected at most %d", maxSinks)
	}
	for _, sink := range names {
		if !legalSink.MatchString(sink) {
			return rpc.Invalidf("sinks: expected names of at most 64 lower-case letters, digits, hyphens and underscores")
		}
		if s.isPipeline(group) && !slices.Contains(sinks.Names(), sink) {
			return rpc.Invalidf("sinks: group %s is the pipeline's, which has no sink %q; expected %s, or another group", group, sink, strings.Join(sinks.Names(), ", "))
		}
	}
	return nil
}

// checkNames validates the names of a group and its topics. It also refuses names whose offsets
// hash would be among Shunt's own keys.
func (s *service) checkNames(group string, topics ...string) error {
	if len(group) > maxGroupBytes {
		return rpc.Invalidf("group: expected at most %d bytes", maxGroupBytes)
	}
	if len(topics) > maxPartitions {
		return rpc.Invalidf("topics: expected at most %d", maxPartitions)
	}
	for _, topic := range topics {
		if !config.LegalTopic(topic) {
			return rpc.Invalidf("topic %.300q: expected 1 to 249 letters, digits, dots, hyphens and underscores", topic)
		}
		if key := rediskey.Offsets(s.cfg, topic, group); strings.HasPrefix(key, rediskey.Prefix) {
			return rpc.Invalidf("the offsets hash would be %q, but keys that start with shunt: are Shunt's own", key)
		}
	}
	return nil
}

func checkOffset(offset int64) error {
	if offset < 0 || offset > maxNumber {
		return fmt.Errorf("offset %d is out of range", offset)
	}
	return nil
}

func checkTopicID(id []byte) error {
	if len(id) != 0 && len(id) != 16 {
		return errors.New("topic_id: expected 16 bytes")
	}
	return nil
}

func checkPositions(positions map[string]*flowv1.Position) error {
	for _, p := range positions {
		if p.GetTimeline() < 1 || p.GetTimeline() > maxNumber {
			return fmt.Errorf("timeline %d is none that Open gave", p.GetTimeline())
		}
		if p.GetEpoch() < 0 {
			return fmt.Errorf("epoch %d is negative", p.GetEpoch())
		}
		if err := checkOffset(p.GetOffset()); err != nil {
			return err
		}
	}
	return nil
}

// checkSelection checks the fields that narrow a call to some of a group's partitions.
func (s *service) checkSelection(group string, topics []string, partition *int32) error {
	if partition != nil && *partition < 0 {
		return rpc.Invalidf("partition: expected 0 or more")
	}
	return s.checkNames(group, topics...)
}

func pageSize(requested int32) (int, error) {
	if requested < 0 {
		return 0, rpc.Invalidf("page_size: expected 0 or more")
	}
	return int(min(cmp.Or(requested, defaultPageSize), maxPageSize)), nil
}
