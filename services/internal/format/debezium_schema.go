package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

var (
	errSchema  = errors.New("schema is not a Kafka Connect schema")
	errNoScale = errors.New("the schema gives the decimal no scale")
)

// A layout says where the decimals are in a value. It is nil for a value that has none.
type decimalLayout struct {
	kind    layoutKind
	scale   int64                     // of a fixedDecimal
	members map[string]*decimalLayout // of a structure
	element *decimalLayout            // of an array
	err     error                     // of an unreadable
}

type layoutKind uint8

const (
	fixedDecimal    layoutKind = iota // "F2Y=", with the scale in the schema
	variableDecimal                   // {"scale":2,"value":"F2Y="}
	structWithDecimals
	arrayWithDecimals
	invalidSchema // the schema is faulty, so any value here might be a decimal
)

func (l *decimalLayout) member(name string) *decimalLayout {
	if l == nil || l.kind == invalidSchema {
		return l
	}
	return l.members[name]
}

// connectSchema is the part of a Kafka Connect schema that locates decimals.
type connectSchema struct {
	Name       string          `json:"name"`
	Field      string          `json:"field"`
	Fields     []connectSchema `json:"fields"`
	Items      *connectSchema  `json:"items"`
	Parameters struct {
		Scale json.Number `json:"scale"`
	} `json:"parameters"`
}

func parseLayout(token []byte) *decimalLayout {
	var schema connectSchema
	if json.Unmarshal(token, &schema) != nil {
		return &decimalLayout{kind: invalidSchema, err: errSchema}
	}
	return schema.layout()
}

func (s *connectSchema) layout() *decimalLayout {
	switch {
	case s.Name == "org.apache.kafka.connect.data.Decimal":
		scale, err := strconv.ParseInt(string(s.Parameters.Scale), 10, 64)
		if err != nil {
			return &decimalLayout{kind: invalidSchema, err: errNoScale}
		}
		return &decimalLayout{kind: fixedDecimal, scale: scale}
	case s.Name == "io.debezium.data.VariableScaleDecimal":
		return &decimalLayout{kind: variableDecimal}
	case s.Items != nil:
		if element := s.Items.layout(); element != nil {
			return &decimalLayout{kind: arrayWithDecimals, element: element}
		}
	}
	var l *decimalLayout
	for i := range s.Fields {
		if member := s.Fields[i].layout(); member != nil {
			if l == nil {
				l = &decimalLayout{kind: structWithDecimals, members: map[string]*decimalLayout{}}
			}
			l.members[s.Fields[i].Field] = member
		}
	}
	return l
}

const (
	// maxSchemaBytes holds the schemas of about a thousand tables of 30 columns.
	maxSchemaBytes = 8 << 20
	// schemaOverhead is charged for each entry, so that tiny schemas are bounded in number too.
	schemaOverhead = 512
)

// schemaCache remembers the schemas that it has checked and parsed. A schema is
// most of its message and repeats byte for byte, so it is compared, not scanned.
type schemaCache struct {
	entries      []schemaEntry // sorted by text
	size         int
	evictionSeed uint32 // stirs the choice of what to evict
}

type schemaEntry struct {
	text   []byte
	layout *decimalLayout
}

// scan consumes the value of a wrapper's "schema" member.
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

// find looks for the entry that rest starts with. It needn't know where the
// schema ends, because no JSON object is the beginning of another.
func (c *schemaCache) find(rest []byte) (int, bool) {
	return slices.BinarySearchFunc(c.entries, rest, func(e schemaEntry, rest []byte) int {
		return bytes.Compare(e.text, rest[:min(len(e.text), len(rest))])
	})
}

// add evicts at scattered places: with tables that take turns, evicting the oldest would miss every time.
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
