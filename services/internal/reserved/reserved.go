// Package reserved says which Redis keys and Kafka topics a pipeline's outputs must not be written
// to.
package reserved

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// Keys are the Redis keys that no row may overwrite: Shunt's own keys, the offsets hashes and the
// table sets.
type Keys struct {
	cfg *config.Config
	// The name of an offsets hash is offsetsPrefix, a topic's name, and offsetsSuffix.
	offsetsPrefix, offsetsSuffix string
	tableSets                    []string
}

// NewKeys returns the reserved keys of a pipeline that has the given table sets.
func NewKeys(cfg *config.Config, sets []string) Keys {
	parts := strings.Split(rediskey.Offsets(cfg, "\x00", cfg.Kafka.Group), "\x00")
	return Keys{cfg, parts[0], parts[len(parts)-1], sets}
}

// TableSets returns the keys that the routes name in tables_from, without duplicates.
func TableSets(cfg *config.Config) (sets []string) {
	for _, route := range cfg.Routes {
		if route.TablesFrom != "" && !slices.Contains(sets, route.TablesFrom) {
			sets = append(sets, route.TablesFrom)
		}
	}
	return sets
}

// Has says whether a key is reserved. If the names of the offsets hashes have no prefix, only the
// hashes of the source topics are reserved.
func (k *Keys) Has(key []byte) bool {
	if bytes.HasPrefix(key, []byte(rediskey.Prefix)) || slices.ContainsFunc(k.tableSets, func(set string) bool { return set == string(key) }) {
		return true
	}
	topic, starts := bytes.CutPrefix(key, []byte(k.offsetsPrefix))
	topic, ends := bytes.CutSuffix(topic, []byte(k.offsetsSuffix))
	return starts && ends && (k.offsetsPrefix != "" || k.cfg.SourceOf(string(topic)) != nil)
}

// HasReservedPrefix says whether a text starts with the prefix of Shunt's own keys or of the offsets
// hashes. Unlike Has, it ignores the suffix, so it can also match the offsets hashes of other
// groups.
func (k *Keys) HasReservedPrefix(text string) bool {
	return strings.HasPrefix(text, rediskey.Prefix) || k.offsetsPrefix != "" && strings.HasPrefix(text, k.offsetsPrefix)
}

// TopicRefusal returns the reason why no output may go to a topic, or "" if the topic is allowed. The
// reason does not quote the topic's name, because the name may be made from a row's values.
func TopicRefusal(cfg *config.Config, name string) string {
	if strings.HasPrefix(name, config.OwnTopicPrefix) || strings.HasPrefix(name, "__") {
		return fmt.Sprintf("topics that start with %q are Shunt's own, and those with \"__\" Kafka's", config.OwnTopicPrefix)
	}
	if source := cfg.SourceOf(name); source != nil {
		return fmt.Sprintf("sources[%d] reads this topic, so its records would go round for ever", source.Index)
	}
	return ""
}
