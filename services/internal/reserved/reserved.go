// Package reserved knows the Redis keys and Kafka topics that no output may go to.
package reserved

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// Keys are the keys that no row may overwrite.
type Keys struct {
	cfg *config.Config
	// An offsets hash has a topic's name between these.
	offsetsPrefix, offsetsSuffix string
	sets                         []string
}

// NewKeys returns those of a pipeline that has the given table sets.
func NewKeys(cfg *config.Config, sets []string) Keys {
	around := strings.Split(rediskey.Offsets(cfg, "\x00", cfg.Kafka.Group), "\x00")
	return Keys{cfg, around[0], around[len(around)-1], sets}
}

// TableSets lists the tables_from sets of a file's routes, each once.
func TableSets(cfg *config.Config) (sets []string) {
	for _, route := range cfg.Routes {
		if route.TablesFrom != "" && !slices.Contains(sets, route.TablesFrom) {
			sets = append(sets, route.TablesFrom)
		}
	}
	return sets
}

// Has says whether a key is one of the pipeline's own.
func (k *Keys) Has(key []byte) bool {
	if bytes.HasPrefix(key, []byte(rediskey.Prefix)) || slices.ContainsFunc(k.sets, func(set string) bool { return set == string(key) }) {
		return true
	}
	topic, starts := bytes.CutPrefix(key, []byte(k.offsetsPrefix))
	topic, ends := bytes.CutSuffix(topic, []byte(k.offsetsSuffix))
	return starts && ends && (k.offsetsPrefix != "" || k.cfg.SourceOf(string(topic)) != nil)
}

// Resembles says whether a text starts as Shunt's keys do, those of other groups included.
func (k *Keys) Resembles(text string) bool {
	return strings.HasPrefix(text, rediskey.Prefix) || k.offsetsPrefix != "" && strings.HasPrefix(text, k.offsetsPrefix)
}

// Topic says why no output may go to a topic, or is empty. It doesn't quote the name, which may be made of a row's values.
func Topic(cfg *config.Config, name string) string {
	if strings.HasPrefix(name, config.OwnTopicPrefix) || strings.HasPrefix(name, "__") {
		return fmt.Sprintf("topics that start with %q are Shunt's own, and those with \"__\" Kafka's", config.OwnTopicPrefix)
	}
	if source := cfg.SourceOf(name); source != nil {
		return fmt.Sprintf("sources[%d] reads this topic, so its records would go round for ever", source.Index)
	}
	return ""
}
