package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

const (
	maxSimilarHashes = 5
	scanCount        = 10_000
	// scanTimeout limits the search for similar hashes, which can be slow in a large Redis.
	scanTimeout   = 5 * time.Second
	watchInterval = 100 * time.Millisecond
)

// checkOffsets checks the offsets hash of each source topic, or explains why the hash is missing.
func (c *checker) checkOffsets(ctx context.Context) (string, error) {
	resp, err := c.Keeper.GetLag(ctx, &keeperv1.GetLagRequest{Group: c.Config.Kafka.Group})
	if err != nil {
		return "", err
	}
	if resp.PausedSince != nil {
		c.report(Note, "the pipeline is paused; to go on, run: shunt resume")
	}
	byTopic := map[string][]*keeperv1.PartitionLag{}
	for _, lag := range resp.Partitions {
		byTopic[lag.Offsets.Topic] = append(byTopic[lag.Offsets.Topic], lag)
	}
	scanDeadline := time.Now().Add(scanTimeout)
	for _, topic := range c.sources.Names() {
		if slices.ContainsFunc(byTopic[topic], func(lag *keeperv1.PartitionLag) bool { return lag.Offsets.Etag != "" }) {
			c.checkHash(rediskey.Offsets(c.Config, topic, c.Config.Kafka.Group), byTopic[topic])
		} else if err := c.explainMissingHash(ctx, topic, scanDeadline); err != nil {
			return "", err
		}
	}
	return "", nil
}

// checkHash checks that each partition can resume from its offset in the hash with the given key.
func (c *checker) checkHash(key string, partitions []*keeperv1.PartitionLag) {
	behind := int64(0)
	for _, lag := range partitions {
		p, offset := mark.PartitionOf(lag.Offsets), lag.Offsets.Offset
		switch behind += lag.GetRecords(); {
		case lag.EndOffset == nil:
			c.report(Fail, "%s has no leader", p)
		case lag.Offsets.Edited && offset == nil:
			c.report(Fail, "field %d of %s is not an offset", p.Number, key)
		case lag.Offsets.Etag == "":
			c.report(Note, "%s has nothing for partition %d, which will be read from its beginning", key, p.Number)
		case lag.Records == nil:
			c.report(Fail, "%s was created again since its offset was stored, and would halt", p)
		case offset != nil && (*offset < *lag.EarliestOffset || *offset > *lag.EndOffset):
			c.report(Fail, "%s would halt: offset %d is not between the oldest retained (%d) and the end (%d)", p, *offset, *lag.EarliestOffset, *lag.EndOffset)
		}
	}
	c.report(OK, "found %s; records behind: %d", key, behind)
}

// explainMissingHash reports why a topic has no offsets hash. The cause may be a first start or a loss of
// Redis's data. It may also be a wrong name for the hash, which would make the pipeline repeat or skip
// records.
func (c *checker) explainMissingHash(ctx context.Context, topic string, scanDeadline time.Time) error {
	group, start := c.Config.Kafka.Group, c.Config.SourceOf(topic).Start
	key, id := rediskey.Offsets(c.Config, topic, group), c.sources[topic].ID
	var partitions []*flowv1.Partition
	for number := range c.sources[topic].Partitions {
		partitions = append(partitions, &flowv1.Partition{Topic: topic, Partition: number, TopicId: id[:]})
	}
	committed, err := kafkaconn.FetchGroupOffsets(ctx, c.kafka, group, partitions)
	if err != nil {
		return err
	}
	verdict := Fail
	if start != "" {
		verdict = Note // The source has an explicit start, so a missing hash is no mistake.
	}
	switch similar := c.findSimilarHashes(ctx, topic, scanDeadline); {
	case len(committed.Marks) > 0:
		c.report(Note, "Redis has no hash %s, but Kafka has the pipeline's marks: Redis will be rebuilt", key)
	case len(similar) > 0:
		c.report(verdict, "Redis has no hash %s, but it has %s; to go on from there set kafka.group or redis.offsets_key, or else give the source a start", key, strings.Join(similar, ", "))
	case len(committed.Foreign) > 0:
		c.report(verdict, "Redis has no hash %s, but someone else has committed offsets as group %s; set redis.offsets_key, or give the source a start", key, group)
	default:
		c.report(OK, "Redis has no hash %s yet, so %s will be read from %s", key, topic, cmp.Or(start, config.Earliest))
	}
	return nil
}

// findSimilarHashes returns the keys of hashes that may hold the topic's offsets under another name. Such a
// hash has the topic in its key, and only numbers as values.
func (c *checker) findSimilarHashes(ctx context.Context, topic string, end time.Time) (found []string) {
	ctx, cancel := context.WithDeadline(ctx, end)
	defer cancel()
	keys := c.redis.ScanType(ctx, 0, "*"+topic+"*", scanCount, "hash").Iterator() // A topic name cannot contain a glob character.
	for key := range keys.Vals(ctx) {
		if len(found) == maxSimilarHashes {
			break
		}
		if !strings.HasPrefix(key, rediskey.Prefix) && !slices.Contains(found, key) && holdsOffsets(c.redis.HGetAll(ctx, key).Val()) {
			found = append(found, key)
		}
	}
	if err := keys.Err(); err != nil {
		c.report(Note, "could not search all of Redis for another hash of %s: %v", topic, err)
	}
	slices.Sort(found)
	return found
}

func holdsOffsets(hash map[string]string) bool {
	for _, value := range hash {
		if _, err := strconv.ParseUint(value, 10, 63); err != nil {
			return false
		}
	}
	return len(hash) > 0
}

// checkNoOtherWriter watches the offsets hashes for c.Watch. It fails if a value changes and the keeper did
// not write the new value, which means that the old job is still running.
func (c *checker) checkNoOtherWriter(ctx context.Context) (string, error) {
	if c.Watch <= 0 {
		return "", nil
	}
	var before map[mark.Partition]string
	for end := time.Now().Add(c.Watch); ; time.Sleep(watchInterval) {
		resp, err := c.Keeper.Get(ctx, &keeperv1.GetRequest{Group: c.Config.Kafka.Group, Topics: c.sources.Names()})
		if err != nil || len(resp.Partitions) == 0 {
			return "", err
		}
		now := map[mark.Partition]string{}
		for _, offsets := range resp.Partitions {
			p := mark.PartitionOf(offsets)
			if now[p] = offsets.Etag; before != nil && offsets.Edited && now[p] != before[p] {
				return "", fmt.Errorf("something else is still writing %s; stop the old job first", rediskey.Offsets(c.Config, p.Topic, c.Config.Kafka.Group))
			}
		}
		if before = now; time.Now().After(end) {
			return "nothing else changed the offsets hash in " + c.Watch.String(), nil
		}
	}
}
