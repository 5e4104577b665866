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

// rowOps are the operations that have a row. The setting ops can name only these.
var rowOps = [...]format.Op{format.Insert, format.Update, format.Delete, format.Snapshot}

// filter holds the settings of a route that depend only on a change's table and operation, and not on its row.
type filter struct {
	databases, schemas, tables globs
	// set is an index into Plan.sets, or noSet.
	set int
	// ops says which operations the route takes.
	ops [format.Truncate + 1]bool
}

const noSet = -1

func (p *Plan) compileFilter(r *route, at settingPath) error {
	for i, name := range r.From {
		named := slices.ContainsFunc(p.cfg.Sources, func(s *pipelinev1.Source) bool { return s.Name == name })
		if name == "" || !named && p.cfg.SourceOf(name) == nil {
			return at.field("from").index(i).errorf("no source has the name or reads the topic %q", name)
		}
	}
	if strings.HasPrefix(r.TablesFrom, rediskey.Prefix) {
		return at.field("tables_from").errorf("keys that start with %q are Shunt's own", rediskey.Prefix)
	}
	r.set = slices.Index(p.sets, r.TablesFrom)
	return cmp.Or(
		r.databases.compile(r.Databases, at.field("databases")),
		r.schemas.compile(r.Schemas, at.field("schemas")),
		r.tables.compile(r.Tables, at.field("tables")),
		r.compileOps(at.field("ops")))
}

func (r *route) compileOps(at settingPath) error {
	for i, name := range r.Ops {
		if !isRowOp(name) {
			return at.index(i).errorf("expected insert, update, delete or snapshot")
		}
	}
	for _, op := range rowOps {
		r.ops[op] = len(r.Ops) == 0 || slices.Contains(r.Ops, op.String())
	}
	// A truncate is a dead letter, because its rows stay in the outputs. A route that
	// ignores deletes keeps removed rows anyway, so that route ignores truncates too.
	r.ops[format.Truncate] = r.ops[format.Delete]
	return nil
}

func isRowOp(name string) bool {
	return slices.ContainsFunc(rowOps[:], func(op format.Op) bool { return op.String() == name })
}

func (r *route) reads(src *source) bool {
	return len(r.From) == 0 || slices.Contains(r.From, src.topic) || slices.Contains(r.From, src.Name)
}

// excludingSetting names the setting that keeps a table out of the route, or is empty. It does not check tables_from.
func (r *route) excludingSetting(t *table) string {
	switch {
	case !r.reads(t.source):
		return "from"
	case !r.databases.match(t.database):
		return "databases"
	case !r.schemas.match(t.schema):
		return "schemas"
	case !r.tables.match(t.name):
		return "tables"
	case t.isBootstrapTable() && r.set == noSet && !slices.Contains(r.Tables, t.name) && !slices.Contains(r.Databases, t.database):
		return "tables"
	}
	return ""
}

// globs is a list of patterns. A name must match one of them. An empty list matches every name.
type globs []string

// A slash in a name is an ordinary character, but path.Match treats it as a separator, so slashes are replaced.
var (
	globPattern = strings.NewReplacer("/", "\x00", "[!", "[^")
	globName    = strings.NewReplacer("/", "\x00")
)

func (g *globs) compile(patterns []string, at settingPath) error {
	for i, pattern := range patterns {
		pattern = globPattern.Replace(pattern)
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return at.index(i).errorf("expected a name, or a pattern with *, ? or [a-z]")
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
