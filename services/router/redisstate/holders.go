package redisstate

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// The holder of a key of first_seen is the record that claimed the key. Redis
// stores a holder as text: a tag of tagLength characters for the record's
// partition, followed by the record's offset in decimal.
const tagLength = 8

// partitionTag hashes the topic's id too, because a recreated topic uses the same offsets again.
func partitionTag(p mark.Partition, topicID []byte) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%x", p, topicID))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:tagLength]
}

// Holder returns the text that Redis stores when the given record holds a key of first_seen.
func Holder(p mark.Partition, topicID []byte, offset int64) string {
	return partitionTag(p, topicID) + strconv.FormatInt(offset, 10)
}

// holderCodec converts between partitions and their tags. It never changes after it is made, so goroutines may share it.
type holderCodec struct {
	// tags has the tag under which each partition's records claim keys.
	tags map[mark.Partition]string
	// partitions has every tag that is recognised. A partition may have several.
	partitions map[string]mark.Partition
}

func newHolderCodec(partitions []*flowv1.Partition) holderCodec {
	h := holderCodec{map[mark.Partition]string{}, map[string]mark.Partition{}}
	for _, partition := range partitions {
		p := mark.PartitionOf(partition)
		tag := partitionTag(p, partition.TopicId)
		h.tags[p], h.partitions[tag] = tag, p
		// Keys may have been claimed before an upgrade of the brokers gave the topic its id. The id was all zeros then.
		h.partitions[partitionTag(p, make([]byte, len(partition.TopicId)))] = p
	}
	return h
}

// decode returns the record that a stored holder names, or route.OtherRecord if the holder's tag is unknown.
func (h holderCodec) decode(holder string) route.RecordID {
	tag := holder[:min(len(holder), tagLength)]
	p, known := h.partitions[tag]
	offset, err := strconv.ParseInt(holder[len(tag):], 10, 64)
	if !known || err != nil {
		return route.OtherRecord
	}
	return route.RecordID{Source: p, Offset: offset}
}
