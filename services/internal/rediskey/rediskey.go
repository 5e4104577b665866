// Package rediskey builds the names of all keys that Shunt keeps in Redis for itself.
//
// Users have these keys stored, so a name must never change. "What Shunt stores" in
// docs/architecture.md gives the content of each key. A topic's name has no colon, so
// two different pairs of topic and group never share a key.
package rediskey

import (
	"fmt"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Prefix starts every name here except those of the offsets hashes. No route may write a key with this prefix.
const Prefix = "shunt:"

func join(parts ...string) string { return Prefix + strings.Join(parts, ":") }

// The offset-keeper's keys.

// Groups names the set of all groups that keep their offsets in this Redis.
const Groups = Prefix + "groups"

// Offsets names the offsets hash of a topic and group. The user chooses the name's template, in redis.offsets_key.
func Offsets(cfg *config.Config, topic, group string) string {
	return strings.NewReplacer("{topic}", topic, "{group}", group).Replace(cfg.Redis.OffsetsKey)
}

// Positions names the hash that holds each sink's position in each partition of a topic.
func Positions(topic, group string) string { return join("positions", topic, group) }

// Topics names the set of the topics in which a group has positions.
func Topics(group string) string { return join("topics", group) }

// Paused names the key that exists while a group is paused.
func Paused(group string) string { return join("paused", group) }

// SeekRequestID names the key that shows that a seek with this request id was made, so that a repeated request does not seek again.
func SeekRequestID(group, requestID string) string {
	return join("request", fmt.Sprintf("%x", requestID), group)
}

// Commits names the Redis stream with a group's latest commits.
func Commits(group string) string { return join("commits", group) }

// Events names the Redis stream with a group's latest seeks, edits and rebuilds.
// The stream is separate from Commits, because the frequent commits would soon push these entries out.
func Events(group string) string { return join("events", group) }

// The router's keys.

// Owners names the hash that says which table writes which keys and documents, in one group's pipeline.
func Owners(group string) string { return join("owners", group) }

// OwnerPatternPrefix starts each field of the Owners hash that is about a store other than Redis.
// No route can write Redis keys with this prefix, so the fields of two stores never collide.
func OwnerPatternPrefix(sinkName string) string { return join(sinkName, "") }

// Writers names the hash of the groups whose pipelines write the rows that this group's lookups read.
func Writers(group string) string { return join("writers", group) }

// FirstSeenClock names the key with the clock of a first_seen route.
func FirstSeenClock(route, group string) string { return join("seen-clock", route, group) }

// FirstSeenDays names the key that lists the days which a first_seen route still remembers.
func FirstSeenDays(route, group string) string { return join("seen-days", route, group) }

// FirstSeenDayPrefix, with a date appended, names the hash of the keys that a first_seen route has seen on that day.
func FirstSeenDayPrefix(route, group string) string { return join("seen", route, group, "") }

// The publisher's keys.

// Mark names the key with the Redis sink's mark for one partition. Each partition has
// a key of its own, so that a stream's WATCH is not triggered by other streams' partitions.
func Mark(p mark.Partition, group string) string {
	return join("mark", p.Topic, fmt.Sprint(p.Number), group)
}

// Outbox names the hash with a partition's dead letters that Kafka has not committed yet.
func Outbox(p mark.Partition, group string) string {
	return join("outbox", p.Topic, fmt.Sprint(p.Number), group)
}

// Versions names the hash with the versions that were given to a store's rows from a topic's partitions. OpenSearch's hash lacks the store's name.
func Versions(sinkName, topic, group string) string {
	if sinkName == "opensearch" {
		return join("versions", topic, group)
	}
	return join("versions-"+sinkName, topic, group)
}

// StampState names the hash that describes a store's stamps.
func StampState(sinkName, group string) string { return join("order", sinkName, group) }

// Stamps names the hash with one bucket, 0 or 1, of a store's stamps.
func Stamps(bucket int, sinkName, group string) string {
	return join(fmt.Sprint("stamps-", bucket), sinkName, group)
}

// StampReplacedPrefix, with a partition's tag appended, names the key that a stream
// touches when the stream replaces one of that partition's stamps.
func StampReplacedPrefix(sinkName, group string) string {
	return join("overtaken", sinkName, group, "")
}

// The keys of the state that is copied to Kafka.

// Deployment names the key with the id of a group's deployment.
func Deployment(group string) string { return join("deployment", group) }

// Copied names the hash that holds each key of the state topic as the key was last copied.
func Copied(group string) string { return join("copied", group) }

// PermissionCheck names the key with which shunt check tests Redis's permissions.
const PermissionCheck = Prefix + "check"
