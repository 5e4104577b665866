package route

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/expr"
)

// lookup is one entry of a route's `lookup`.
type lookup struct {
	name     string
	key      template
	variable *expr.Variable
	at       place
}

var identifier = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func (p *Plan) compileLookups(r *route, at place) error {
	for _, entry := range r.Lookup {
		l := lookup{name: entry.Name, at: at.at("lookup").at(entry.Name)}
		if !identifier.MatchString(l.name) || slices.Contains(changeVariables, l.name) || l.name == itemVariable || l.name == dateVariable {
			return l.at.errorf("expected a name of letters, digits and underscores, other than %s, item and date", strings.Join(changeVariables, ", "))
		}
		if p.rows[l.name] == nil {
			p.rows[l.name] = p.env.Declare(l.name, jsonscan.Absent)
		}
		if x, err := p.env.Compile(l.name, l.name); err != nil || x.Path == nil {
			return l.at.errorf("is a word of CEL's own; choose another name")
		}
		var err error
		if l.key, err = parseKey(entry.Value, r.variables()); err != nil {
			return l.at.errorf("%v", err)
		}
		l.variable = p.rows[l.name]
		r.lookups = append(r.lookups, l)
	}
	return nil
}

// checkLookups refuses keys that the pipeline writes itself. Routing runs ahead
// of writing, so such a lookup would miss rows that came before its record.
func (p *Plan) checkLookups() error {
	for _, r := range p.routes {
		for _, l := range r.lookups {
			if i := slices.IndexFunc(p.routes, func(writer *route) bool { return writer.mayWriteKey(l.key) }); i >= 0 {
				return l.at.errorf("route %q of this pipeline may write these keys, and a lookup would run ahead of it; move the lookup to a second pipeline that reads this one's output", p.routes[i].Name)
			}
		}
	}
	return nil
}

// HasLookups says whether a route has a lookup.
func (p *Plan) HasLookups() bool {
	return slices.ContainsFunc(p.routes, func(r *route) bool { return len(r.lookups) > 0 })
}

// MayLookUp says whether a lookup may read keys of a pattern, which is a field of the hash that rediskey.Owners names.
func (p *Plan) MayLookUp(pattern string) bool {
	var written template
	for i, text := range strings.Split(pattern, "{*}") {
		if i > 0 {
			written = append(written, part{kind: namePart})
		}
		written = append(written, part{kind: literalPart, text: text})
	}
	return slices.ContainsFunc(p.routes, func(r *route) bool {
		return slices.ContainsFunc(r.lookups, func(l lookup) bool { return written.mayEqual(l.key) })
	})
}

func (r *route) mayWriteKey(key template) bool {
	if r.redis == nil {
		return false
	}
	if len(r.Tables) == 0 || strings.ContainsAny(strings.Join(r.Tables, ""), `*?[\`) {
		return r.redis.key.mayEqual(key)
	}
	return slices.ContainsFunc(r.Tables, func(name string) bool { return r.redis.key.forTable(name).mayEqual(key) })
}

// forTable fills in the table's name alone.
func (t template) forTable(name string) (bound template) {
	for _, p := range t {
		switch {
		case p.kind == literalPart:
			bound = bound.withText(p.text)
		case p.kind == namePart && p.text == "table":
			bound = bound.withText(keyName(name))
		case p.kind == namePart && p.text == "TABLE":
			bound = bound.withText(keyName(strings.ToUpper(name)))
		default:
			bound = append(bound, p)
		}
	}
	return bound
}

// mayEqual says whether two templates can give one text, as a placeholder can be anything.
func (t template) mayEqual(other template) bool {
	a, b := t.prefix(), other.prefix()
	y, z := t[len(t)-1:].prefix(), other[len(other)-1:].prefix()
	return (strings.HasPrefix(a, b) || strings.HasPrefix(b, a)) && (strings.HasSuffix(y, z) || strings.HasSuffix(z, y))
}

// wantedRow is a key that a record will look up, if it holds its key of first_seen.
type wantedRow struct {
	sighting
	record RecordID
	// end is where the key ends in Splitter.wantedKeys.
	end int
}

func (s *Splitter) wantRows(to *target, at sighting) {
	for _, l := range to.lookups {
		if key, ok := s.render(s.wantedKeys, l.key, forState); ok {
			s.wantedKeys, s.wanted = key, append(s.wanted, wantedRow{at, s.place(), len(key)})
		}
	}
}

// notJSON stands for a value that can't be used.
var notJSON, null = []byte("?"), []byte("null")

func (s *Splitter) askRows(ctx context.Context, state State) error {
	var keys []string
	all, start := string(s.wantedKeys), 0
	for _, w := range s.wanted {
		key := all[start:w.end]
		if start = w.end; !w.heldBy(w.record) {
			continue
		}
		if _, asked := s.rows[key]; !asked {
			s.rows[key], keys = nil, append(keys, key)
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
		s.rows[keys[i]] = bytes.TrimSpace(row)
	}
	return err
}

// lookupTarget is a lookup bound to a table.
type lookupTarget struct {
	lookup
	misses *tally
}

// setRows gives the route's expressions their looked-up rows. A key with a null in it is a miss.
func (s *Splitter) setRows(to *target) *failure {
	for i := range to.lookups {
		l := &to.lookups[i]
		var row []byte
		var ok bool
		if s.key, ok = s.render(s.key[:0], l.key, forState); ok {
			row = s.rows[string(s.key)]
		} else if s.gap.unavailable || s.gap.cause != nil {
			return s.gap.failure("lookup." + l.name)
		}
		if row == nil {
			row = null
			s.count(l.misses, 1)
		} else if row[0] == notJSON[0] {
			return failf(ReasonLookupInvalid, "lookup.%s: the value in Redis is not JSON", l.name)
		}
		s.varsOf(&s.now).Set(l.variable, row)
	}
	return nil
}
