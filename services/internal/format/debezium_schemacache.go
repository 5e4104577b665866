package format

import (
	"bytes"
	"slices"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

const (
	// maxSchemaBytes is the size limit of one cache. It is enough for the schemas of about a
	// thousand tables of 30 columns.
	maxSchemaBytes = 8 << 20
	// schemaOverhead is added to the size of each entry, so that the number of tiny schemas is
	// limited too.
	schemaOverhead = 512
)

// schemaCache holds schemas that have been validated and parsed. The schema is the largest part of
// a message, and the messages of a table repeat it byte for byte. Comparing it with a cached schema
// is faster than scanning it.
type schemaCache struct {
	entries      []schemaEntry // sorted by text
	size         int
	evictionSeed uint32 // a pseudo-random number that chooses the entry to evict
}

type schemaEntry struct {
	text   []byte
	layout *decimalLayout
}

// scan consumes the value of a wrapper's "schema" member, and returns its token and layout.
func (c *schemaCache) scan(s *jsonscan.Scanner) (token []byte, _ *decimalLayout) {
	rest := s.Rest()
	if jsonscan.KindOf(rest) != jsonscan.Object {
		return s.Value(), nil
	}
	if i, found := c.find(rest); found {
		s.Skip(len(c.entries[i].text))
		return c.entries[i].text, c.entries[i].layout
	}
	if token = s.Value(); token == nil {
		return nil, nil
	}
	l := parseLayout(token)
	c.add(token, l)
	return token, l
}

// find searches for the entry whose text is a prefix of rest. It does not need to know where the
// schema ends in rest, because no complete JSON object is a prefix of another.
func (c *schemaCache) find(rest []byte) (int, bool) {
	return slices.BinarySearchFunc(c.entries, rest, func(e schemaEntry, rest []byte) int {
		return bytes.Compare(e.text, rest[:min(len(e.text), len(rest))])
	})
}

// add caches a schema. If the cache is full, add evicts pseudo-random entries, not the oldest. If
// the tables' messages arrive in rotation and their schemas do not all fit, evicting the oldest
// entry would make every lookup miss.
func (c *schemaCache) add(token []byte, l *decimalLayout) {
	cost := len(token) + schemaOverhead
	if cost > maxSchemaBytes {
		return
	}
	for c.size+cost > maxSchemaBytes {
		c.evictionSeed += 0x9E3779B9
		i := int(c.evictionSeed>>8) % len(c.entries)
		c.size -= len(c.entries[i].text) + schemaOverhead
		c.entries = slices.Delete(c.entries, i, i+1)
	}
	i, _ := c.find(token)
	c.entries = slices.Insert(c.entries, i, schemaEntry{bytes.Clone(token), l})
	c.size += cost
}
