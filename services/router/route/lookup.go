package route

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/router/expr"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/template"
)

// lookup is one entry of a route's lookup setting. It reads a row from Redis into a variable.
type lookup struct {
	name     string
	key      *template.Template
	variable *expr.Variable
	setting  settingPath
}

// boundLookup is a lookup whose key is bound to a table and an operation.
type boundLookup struct {
	lookup
	misses *counter
}

var identifierPattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func (p *Plan) compileLookups(r *route, at settingPath) error {
	env, declared := p.variables.env, p.variables.lookups
	for _, entry := range r.Lookup {
		name, at := entry.Name, at.field("lookup").field(entry.Name)
		if !identifierPattern.MatchString(name) || slices.Contains(changeVariables, name) || name == itemVariable || name == dateVariable {
			return at.errorf("expected a name of letters, digits and underscores, other than %s, item and date", strings.Join(changeVariables, ", "))
		}
		if declared[name] == nil {
			declared[name] = env.Declare(name, jsonscan.Absent)
		}
		if x, err := env.Compile(name, name); err != nil || x.Path == nil {
			return at.errorf("is a word of CEL's own; choose another name")
		}
		key, err := r.parseTemplate(entry.Value, template.StateKey, at)
		if err != nil {
			return err
		}
		r.lookups = append(r.lookups, lookup{name, key, declared[name], at})
	}
	return nil
}

// checkLookupKeys refuses a lookup of keys that the same pipeline writes. The router runs ahead
// of the publisher, so such a lookup would miss rows that came before its record in the source.
func (p *Plan) checkLookupKeys() error {
	for _, r := range p.routes {
		for _, l := range r.lookups {
			if i := slices.IndexFunc(p.routes, func(writer *route) bool { return writer.mayWriteRedisKey(l.key) }); i >= 0 {
				return l.setting.errorf("route %q of this pipeline may write these keys, and a lookup would run ahead of it; move the lookup to a second pipeline that reads this one's output", p.routes[i].Name)
			}
		}
	}
	return nil
}

// mayWriteRedisKey says whether the route may write a key that the template gives. Lookups read only Redis, so other stores do not matter.
func (r *route) mayWriteRedisKey(key *template.Template) bool {
	i := slices.IndexFunc(r.stores, func(out *storeOutput) bool { return out.sinkName == mark.Redis })
	if i < 0 {
		return false
	}
	written, prefix, suffix := r.stores[i].key, key.Prefix(), key.Suffix()
	if len(r.Tables) == 0 || strings.ContainsAny(strings.Join(r.Tables, ""), `*?[\`) {
		return written.MayMatch(prefix, suffix)
	}
	// The route names each of its tables, which narrows its keys.
	return slices.ContainsFunc(r.Tables, func(name string) bool { return written.BindTable(name).MayMatch(prefix, suffix) })
}

// MayLookUp says whether a lookup may read keys of a pattern, which is a field of the hash that rediskey.Owners names.
func (p *Plan) MayLookUp(pattern string) bool {
	literals := strings.Split(pattern, patternWildcard)
	prefix, suffix := literals[0], literals[len(literals)-1]
	return slices.ContainsFunc(p.routes, func(r *route) bool {
		return slices.ContainsFunc(r.lookups, func(l lookup) bool { return l.key.MayMatch(prefix, suffix) })
	})
}

// pendingLookup is a key that a record will look up, if first_seen lets the record through.
type pendingLookup struct {
	claim  claimRef
	record RecordID
	// keyEnd is where the key ends in prefetched.lookupKeys. The key starts at the keyEnd of the entry before.
	keyEnd int
}

func (s *Splitter) collectLookupKeys(row *routedRow, claim claimRef) {
	p := &s.prefetched
	for i := range row.bound.lookups {
		if keys, problem := s.renderer.Append(p.lookupKeys, row.bound.lookups[i].key, &row.values); problem == nil {
			p.lookupKeys, p.lookups = keys, append(p.lookups, pendingLookup{claim, row.record.id(), len(keys)})
		}
	}
}

var (
	// notJSON replaces a value from Redis that is not valid JSON. No JSON starts with this character.
	notJSON  = []byte("?")
	jsonNull = []byte("null")
)

// lookUpRows reads each distinct key once. It must follow claimFirstSeen, because it skips the keys of repeated records.
func (p *prefetched) lookUpRows(ctx context.Context, state State) error {
	var keys []string
	all, start := string(p.lookupKeys), 0
	for _, pending := range p.lookups {
		key := all[start:pending.keyEnd]
		if start = pending.keyEnd; !pending.claim.letsThrough(pending.record) {
			continue
		}
		if _, listed := p.rows[key]; !listed {
			p.rows[key], keys = nil, append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	rows, err := state.LookUpRows(ctx, keys)
	for i, row := range rows {
		if row != nil && jsonscan.Validate(row) != nil {
			row = notJSON
		}
		p.rows[keys[i]] = bytes.TrimSpace(row)
	}
	return err
}

// applyLookups sets the variable of each of the route's lookups to its prefetched row, or to
// null for a miss. A key that needs an absent or null column is a miss.
func (s *Splitter) applyLookups(row *routedRow) *failure.Failure {
	for i := range row.bound.lookups {
		l := &row.bound.lookups[i]
		var found []byte
		var problem *template.Problem
		if s.key, problem = s.renderer.Append(s.key[:0], l.key, &row.values); problem == nil {
			found = s.prefetched.rows[string(s.key)]
		} else if problem.Unavailable || problem.Cause != nil {
			return problem.Failure("lookup." + l.name)
		}
		if found == nil {
			found = jsonNull
			s.count(l.misses, 1)
		} else if found[0] == notJSON[0] {
			return failure.Newf(failure.LookupInvalid, "lookup.%s: the value in Redis is not JSON", l.name)
		}
		s.varsOf(&s.currentImage, &row.changedRow).Set(l.variable, found)
	}
	return nil
}
