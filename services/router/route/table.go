package route

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// A Splitter forgets all that it has worked out once that takes about
// maxCacheBytes, so that an endless variety of names can't exhaust memory.
const (
	maxCacheBytes = 32 << 20
	entryBytes    = 512
)

// source is a topic that the pipeline reads.
type source struct {
	*config.Source
	topic   string
	reader  format.Reader
	tables  map[string]*table
	records *tally
	// masked says that some route with a mask reads the topic.
	masked bool
	// scouted says that some route with first_seen or lookup does.
	scouted bool
}

// table is what a Splitter has worked out for one table of one source topic.
type table struct {
	source                 *source
	database, schema, name string
	// quoted holds the three names as JSON, for expressions.
	quoted [3][]byte
	// routes are those that take the table, or would if their set held it.
	routes  []*route
	members []*membership
	claims  []*claim
	// targets holds, for each operation, the routes that take it. It is nil until first needed.
	targets  [format.Truncate + 1][]target
	unrouted *tally
	// pass is the last one that saw the table.
	pass uint64
}

// membership is whether a table was in a set when Redis was last asked.
type membership struct {
	set   int
	table string
	in    bool
	// fetch is the last one for which it was asked.
	fetch uint64
}

// target is a route bound to a table and an operation.
type target struct {
	route *route
	// member is nil for a route without tables_from.
	member *membership
	kafka  *kafkaTarget
	stores []store
	// seenKey and repeats are for first_seen.
	seenKey template
	repeats *tally
	lookups []lookupTarget
	// failure is set if every such change is a dead letter.
	failure *failure
	// unless holds the places, among the same targets, of the routes that this one yields to.
	unless []int
	// needsRow says that the primary key is not enough to deliver a delete, for this route or for one that yields to it.
	needsRow bool
}

// UnknownTopicError reports records of a topic that the router's pipeline file doesn't list.
type UnknownTopicError struct{ Topic string }

func (e *UnknownTopicError) Error() string {
	return fmt.Sprintf("no source in the router's pipeline file reads topic %q; after a change of sources, restart the router", clip(e.Topic))
}

func (s *Splitter) sourceOf(topic string) (*source, error) {
	if src := s.sources[topic]; src != nil {
		return src, nil
	}
	entry := s.plan.cfg.SourceOf(topic)
	if entry == nil {
		return nil, &UnknownTopicError{topic}
	}
	reader, err := format.New(entry.Format, format.Options{Placeholder: entry.UnavailableValue})
	if err != nil {
		return nil, err
	}
	src := &source{entry, topic, reader, map[string]*table{}, s.tally(countKey{kind: sourceCount, name: topic}), false, false}
	src.masked = slices.ContainsFunc(s.plan.routes, func(r *route) bool { return r.hasMasks() && r.reads(src) })
	src.scouted = slices.ContainsFunc(s.plan.routes, func(r *route) bool { return r.asks() && r.reads(src) })
	s.sources[topic] = src
	return src, nil
}

func (s *Splitter) tableOf(src *source, c *format.Change) *table {
	id := binary.AppendUvarint(binary.AppendUvarint(s.key[:0], uint64(len(c.Database))), uint64(len(c.Schema)))
	s.key = append(append(append(id, c.Database...), c.Schema...), c.Table...)
	t := src.tables[string(s.key)]
	if t == nil {
		t = s.newTable(src, c)
		src.tables[string(s.key)] = t
		s.cacheBytes += entryBytes + 4*len(s.key)
	}
	if t.pass != s.out.pass {
		t.pass = s.out.pass
		for _, m := range t.members {
			if m.fetch != s.fetch {
				s.members[m.set] = append(s.members[m.set], m)
			}
		}
	}
	return t
}

func (s *Splitter) newTable(src *source, c *format.Change) *table {
	t := &table{source: src, database: string(c.Database), schema: string(c.Schema), name: string(c.Table)}
	for i, name := range []string{t.database, t.schema, t.name} {
		t.quoted[i] = jsonscan.AppendQuoted(nil, name)
	}
	for _, r := range s.plan.routes {
		if r.excludes(t) != "" || r.set != noSet && t.name == "" {
			continue
		}
		t.routes = append(t.routes, r)
		if r.set != noSet && t.member(r.set) == nil {
			t.members = append(t.members, &membership{set: r.set, table: t.name})
		}
	}
	if t.isMaxwellsOwn() {
		t.unrouted = s.tally(countKey{kind: controlCount, name: format.ControlBootstrap})
	} else {
		t.unrouted = s.tally(countKey{kind: unroutedCount, group: src.topic, name: t.String()})
	}
	return t
}

func (t *table) member(set int) *membership {
	if i := slices.IndexFunc(t.members, func(m *membership) bool { return m.set == set }); i >= 0 {
		return t.members[i]
	}
	return nil
}

// masked says whether a route with a mask takes the table.
func (t *table) masked() bool {
	return slices.ContainsFunc(t.routes, func(r *route) bool { return r.hasMasks() && (r.set == noSet || t.member(r.set).in) })
}

// isMaxwellsOwn spots the table in which Maxwell queues its bootstraps.
func (t *table) isMaxwellsOwn() bool {
	return t.source.Format == "maxwell" && t.database == "maxwell" && t.name == "bootstrap"
}

func (t *table) String() string { return qualified(t.database, t.schema, t.name) }

func qualified(names ...string) string {
	return clip(strings.Join(slices.DeleteFunc(names, func(name string) bool { return name == "" }), "."))
}

func (s *Splitter) targetsOf(t *table, op format.Op) []target {
	if t.targets[op] == nil {
		t.targets[op] = []target{}
		for _, r := range t.routes {
			if r.ops[op] {
				t.targets[op] = append(t.targets[op], s.bind(r, t, op))
			}
		}
		markNeedsRow(t.targets[op])
	}
	return t.targets[op]
}

func markNeedsRow(targets []target) {
	for i := len(targets) - 1; i >= 0; i-- {
		to := &targets[i]
		to.needsRow = to.needsRow || to.kafka != nil || len(to.stores) == 0 || slices.ContainsFunc(to.stores, func(st store) bool { return !st.byIdentity })
		for _, earlier := range to.unless {
			targets[earlier].needsRow = targets[earlier].needsRow || to.needsRow
		}
	}
}

func (s *Splitter) bind(r *route, t *table, op format.Op) target {
	to := target{route: r, member: t.member(r.set)}
	for i, earlier := range t.targets[op] {
		if slices.Contains(r.Unless, earlier.route.Name) {
			to.unless = append(to.unless, i)
		}
	}
	if op == format.Truncate {
		to.failure = failTruncate
	}
	if r.kafka != nil && to.failure == nil {
		to.kafka, to.failure = s.bindKafka(r, t, op)
	}
	add := func(bound store, f *failure) {
		if to.failure = f; f == nil {
			to.stores = append(to.stores, bound)
		}
	}
	if r.redis != nil && to.failure == nil {
		add(s.bindRedis(r, t, op))
	}
	if r.search != nil && to.failure == nil {
		add(s.bindSearch(r, t, op))
	}
	if to.failure == nil {
		s.bindQuestions(&to, t, op)
	}
	if to.failure != nil && t.name != "" {
		to.failure = failf(to.failure.reason, "%s: %s", t, to.failure.detail)
	}
	return to
}
