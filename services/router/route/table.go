package route

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// source is what a Splitter caches for one source topic.
type source struct {
	*config.Source
	topic  string
	format *format.Descriptor
	reader format.Reader
	// tables holds the topic's tables by the key that tableOf builds.
	tables  map[string]*table
	records *counter
	// hasMasks says that a route with a mask reads the topic.
	hasMasks bool
	// needsPrefetch says that a route with first_seen or lookup reads the topic.
	needsPrefetch bool
}

// table is what a Splitter caches for one table of one source topic. For plain JSON events all names are empty.
type table struct {
	source                 *source
	database, schema, name string
	// quotedNames holds the three names as JSON, for expressions.
	quotedNames [3][]byte
	// routes lists the routes that take the table, or that would take it if their table set held it.
	routes      []*route
	memberships []*membership
	claims      []*ownerClaim
	// boundRoutes holds, for each operation, the routes that take the operation. An entry is nil until it is first needed.
	boundRoutes [format.Truncate + 1][]boundRoute
	// unrouted counts the rows that no route takes.
	unrouted *counter
	// pass is the number of the last pass that saw the table.
	pass uint64
}

// UnknownTopicError reports records of a topic that the router's pipeline file doesn't list.
type UnknownTopicError struct{ Topic string }

func (e *UnknownTopicError) Error() string {
	return fmt.Sprintf("no source in the router's pipeline file reads topic %q; after a change of sources, restart the router", failure.ShortName(e.Topic))
}

func (s *Splitter) sourceOf(topic string) (*source, error) {
	if src := s.sources[topic]; src != nil {
		return src, nil
	}
	settings := s.plan.cfg.SourceOf(topic)
	if settings == nil {
		return nil, &UnknownTopicError{topic}
	}
	reader, err := format.New(settings.Format, format.Options{Placeholder: settings.UnavailableValue})
	if err != nil {
		return nil, err
	}
	src := &source{Source: settings, topic: topic, format: format.Lookup(settings.Format), reader: reader, tables: map[string]*table{}}
	src.records = s.counterOf(countKey{kind: sourceCount, name: topic})
	src.hasMasks = slices.ContainsFunc(s.plan.routes, func(r *route) bool { return r.hasMasks() && r.reads(src) })
	src.needsPrefetch = slices.ContainsFunc(s.plan.routes, func(r *route) bool { return r.needsPrefetch() && r.reads(src) })
	s.sources[topic] = src
	return src, nil
}

// tableOf returns the table of a change. It also lists the table's memberships for
// the current pass to query, unless they have been read for the current fetch.
func (s *Splitter) tableOf(src *source, c *format.Change) *table {
	// The lengths keep the three names apart.
	lengths := binary.AppendUvarint(binary.AppendUvarint(s.key[:0], uint64(len(c.Database))), uint64(len(c.Schema)))
	s.key = append(append(append(lengths, c.Database...), c.Schema...), c.Table...)
	t := src.tables[string(s.key)]
	if t == nil {
		t = s.newTable(src, c)
		src.tables[string(s.key)] = t
		s.cacheBytes += cacheEntryBytes + 4*len(s.key)
	}
	if t.pass != s.pass.number {
		t.pass = s.pass.number
		for _, m := range t.memberships {
			if m.fetchNumber != s.fetchNumber {
				s.pass.memberships[m.set] = append(s.pass.memberships[m.set], m)
			}
		}
	}
	return t
}

func (s *Splitter) newTable(src *source, c *format.Change) *table {
	t := &table{source: src, database: string(c.Database), schema: string(c.Schema), name: string(c.Table)}
	for i, name := range []string{t.database, t.schema, t.name} {
		t.quotedNames[i] = jsonscan.AppendQuoted(nil, name)
	}
	for _, r := range s.plan.routes {
		if r.excludingSetting(t) != "" || r.set != noSet && t.name == "" {
			continue
		}
		t.routes = append(t.routes, r)
		if r.set != noSet && t.membershipIn(r.set) == nil {
			t.memberships = append(t.memberships, &membership{set: r.set, table: t.name})
		}
	}
	if t.isBootstrapTable() {
		t.unrouted = s.counterOf(countKey{kind: controlCount, name: format.ControlBootstrap})
	} else {
		t.unrouted = s.counterOf(countKey{kind: unroutedCount, group: src.topic, name: t.String()})
	}
	return t
}

// membershipIn returns nil if none of the table's routes uses the set.
func (t *table) membershipIn(set int) *membership {
	if i := slices.IndexFunc(t.memberships, func(m *membership) bool { return m.set == set }); i >= 0 {
		return t.memberships[i]
	}
	return nil
}

// hasMasks says whether a route with a mask takes the table.
func (t *table) hasMasks() bool {
	return slices.ContainsFunc(t.routes, func(r *route) bool { return r.hasMasks() && (r.set == noSet || t.membershipIn(r.set).isMember) })
}

// isBootstrapTable says whether this is the table in which the CDC tool queues its bootstraps, as Maxwell does.
func (t *table) isBootstrapTable() bool { return t.source.format.IsBootstrapTable(t.database, t.name) }

func (t *table) String() string { return qualifiedName(t.database, t.schema, t.name) }

// qualifiedName joins the names that are not empty with dots.
func qualifiedName(names ...string) string {
	return failure.ShortName(strings.Join(slices.DeleteFunc(names, func(name string) bool { return name == "" }), "."))
}
