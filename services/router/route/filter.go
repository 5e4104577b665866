package route

import (
	"cmp"
	"path"
	"slices"
	"strings"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// rowOps are the operations that carry a row, which are those that `ops` can name.
var rowOps = [...]format.Op{format.Insert, format.Update, format.Delete, format.Snapshot}

// filter is the part of a route that looks only at where a change comes from.
type filter struct {
	databases, schemas, tables globs
	// set is an index into Plan.sets, or noSet.
	set int
	ops [format.Truncate + 1]bool
}

const noSet = -1

func (p *Plan) compileFilter(r *route, at place) error {
	for i, name := range r.From {
		named := slices.ContainsFunc(p.cfg.Sources, func(s *pipelinev1.Source) bool { return s.Name == name })
		if name == "" || !named && p.cfg.SourceOf(name) == nil {
			return at.at("from").item(i).errorf("no source has the name or reads the topic %q", name)
		}
	}
	if strings.HasPrefix(r.TablesFrom, rediskey.Prefix) {
		return at.at("tables_from").errorf("keys that start with %q are Shunt's own", rediskey.Prefix)
	}
	r.set = slices.Index(p.sets, r.TablesFrom)
	return cmp.Or(
		r.databases.compile(r.Databases, at.at("databases")),
		r.schemas.compile(r.Schemas, at.at("schemas")),
		r.tables.compile(r.Tables, at.at("tables")),
		r.compileOps(at.at("ops")))
}

func (r *route) compileOps(at place) error {
	for i, name := range r.Ops {
		if !isOp(name) {
			return at.item(i).errorf("expected insert, update, delete or snapshot")
		}
	}
	for _, op := range rowOps {
		r.ops[op] = len(r.Ops) == 0 || slices.Contains(r.Ops, op.String())
	}
	// A route that ignores deletes has chosen to let rows linger.
	r.ops[format.Truncate] = r.ops[format.Delete]
	return nil
}

func isOp(name string) bool {
	return slices.ContainsFunc(rowOps[:], func(op format.Op) bool { return op.String() == name })
}

func (r *route) reads(src *source) bool {
	return len(r.From) == 0 || slices.Contains(r.From, src.topic) || slices.Contains(r.From, src.Name)
}

// excludes names the field that keeps a table out of the route, or is empty. It leaves tables_from aside.
func (r *route) excludes(t *table) string {
	switch {
	case !r.reads(t.source):
		return "from"
	case !r.databases.match(t.database):
		return "databases"
	case !r.schemas.match(t.schema):
		return "schemas"
	case !r.tables.match(t.name):
		return "tables"
	case t.isMaxwellsOwn() && r.set == noSet && !slices.Contains(r.Tables, t.name) && !slices.Contains(r.Databases, t.database):
		return "tables"
	}
	return ""
}

// globs matches a name against any of some patterns. With none it matches all.
type globs []string

// A name is no path, so path.Match must not see its slashes.
var (
	globPattern = strings.NewReplacer("/", "\x00", "[!", "[^")
	globName    = strings.NewReplacer("/", "\x00")
)

func (g *globs) compile(patterns []string, at place) error {
	for i, pattern := range patterns {
		pattern = globPattern.Replace(pattern)
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return at.item(i).errorf("expected a name, or a pattern with *, ? or [a-z]")
		}
		*g = append(*g, pattern)
	}
	return nil
}

func (g globs) match(name string) bool {
	name = globName.Replace(name)
	return len(g) == 0 || name != "" && slices.ContainsFunc(g, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}
