package route

import (
	"bytes"
	"slices"
	"strings"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
)

// searchOutput is a route's `opensearch`, compiled.
type searchOutput struct{ index, id template }

var (
	failIllegalIndex = failf(ReasonIllegalDocument, "%s", config.LegalIndexRule)
	failIllegalID    = failf(ReasonIllegalDocument, "%s", config.LegalDocumentIDRule)
	failNoObject     = failf(ReasonIllegalDocument, "each: a document must be an object; use select")
)

func (p *Plan) compileSearch(r *route, at place) (err error) {
	spec, at := r.Opensearch, at.at("opensearch")
	if spec == nil {
		return nil
	}
	if p.cfg.Opensearch == nil {
		return at.errorf("needs opensearch.url at the top of the file, which takes effect when the services start")
	}
	out := &searchOutput{id: template{{kind: keyPart, text: "pk"}}}
	if out.index, err = parseTemplate(spec.Index, r.variables()); err != nil {
		return at.at("index").errorf("%v", err)
	}
	if spec.Id != "" {
		if out.id, err = parseKey(spec.Id, r.variables()); err != nil {
			return at.at("id").errorf("%v", err)
		}
	}
	switch both := slices.Concat(out.index, out.id); {
	case !config.LegalIndex(out.index.filledWith("x")):
		return at.at("index").errorf("%s", config.LegalIndexRule)
	case !out.id.perRow():
		return at.at("id").errorf("needs {pk} or a {row.column}, or all rows would share one document")
	case r.each != nil && !slices.ContainsFunc(both, part.fromItem):
		return at.at("id").errorf("needs an {item.field}, or all of a row's elements would share one document")
	case slices.ContainsFunc(out.id, r.hidesPartly):
		return at.at("id").errorf("%s", failPartialKey.detail)
	case both.uses("op", "OP"):
		return at.errorf("cannot hold the operation, or a delete would miss the row's document")
	}
	r.search = out
	return nil
}

// searchTarget is an OpenSearch output bound to a table.
type searchTarget struct {
	searchOutput
	byIndex map[string]*destination
}

func (s *Splitter) bindSearch(r *route, t *table, op format.Op) (store, *failure) {
	if t.name == "" && slices.Concat(r.search.index, r.search.id).uses("table", "TABLE") {
		return store{}, failNoTable
	}
	target := &searchTarget{searchOutput{r.search.index.bind(t, op, indexName), r.search.id.bind(t, op, keyName)}, map[string]*destination{}}
	bound := store{keyed: target, byIdentity: target.id.uses("pk")}
	if !r.Merge {
		bound.claim = t.claimOn(slices.Concat(template{{text: documentsPrefix}}, target.index, template{{text: "/"}}, target.id))
	}
	return bound, nil
}

// documentsPrefix starts a claim on documents. No route can claim Redis keys that start so.
var documentsPrefix = rediskey.OwnerPatternPrefix(SinkOpenSearch)

// locate returns the index of the row in hand, and appends its id to dst.
func (t *searchTarget) locate(s *Splitter, dst []byte) (to *destination, id []byte, f *failure) {
	index, ok := s.render(dst, t.index, forIndex)
	if !ok {
		return nil, index, s.gap.failure("opensearch.index")
	}
	if to = t.byIndex[string(index)]; to == nil {
		if to, f = t.newDestination(s, string(index)); f != nil {
			return nil, index, f
		}
	}
	if id, ok = s.render(index[:0], t.id, forRedisKey); !ok {
		return nil, id, s.gap.failure("opensearch.id")
	}
	if !config.LegalDocumentID(id) {
		return nil, id, failIllegalID
	}
	return to, id, nil
}

func (t *searchTarget) newDestination(s *Splitter, index string) (*destination, *failure) {
	if !config.LegalIndex(index) {
		return nil, failIllegalIndex
	}
	r := s.route
	t.byIndex[index] = s.destination(countKey{outputCount, r.Name, SinkOpenSearch, clip(t.index.String())}, &flowv1.Destination{
		Route: r.Name,
		Sink:  &flowv1.Destination_Opensearch{Opensearch: &flowv1.OpenSearchDestination{Index: index, KeepFirst: r.firstSeen != nil, Mutable: r.changesRowsOf(s.table.source)}},
	})
	return t.byIndex[index], nil
}

// changesRowsOf says whether the route updates or deletes what it has stored of a source. A plain JSON event is always an insert.
func (r *route) changesRowsOf(src *source) bool {
	return r.firstSeen == nil && src.Format != "json" && (r.ops[format.Update] || r.ops[format.Delete])
}

func (t *searchTarget) write(s *Splitter, value []byte, placeholders []string) (f *failure) {
	switch {
	case len(placeholders) > 0: // A partial update takes no version, so it could not be kept in order.
		return gap{column: []byte(placeholders[0]), unavailable: true}.failure("opensearch")
	case value != nil && jsonscan.KindOf(value) != jsonscan.Object:
		return failNoObject
	}
	var to *destination
	if to, s.key, f = t.locate(s, s.key[:0]); f == nil {
		s.out.add(to, s.key, value)
	}
	return f
}

func (t *searchTarget) removeFormer(s *Splitter, leaves bool) {
	var had, has *destination
	s.before = true
	had, s.formerKey, _ = t.locate(s, s.formerKey[:0]) // A row without a place was never written.
	s.before = false
	if had != nil && !leaves {
		has, s.key, _ = t.locate(s, s.key[:0])
	}
	if had != nil && (has != had || !bytes.Equal(s.key, s.formerKey)) {
		s.out.add(had, s.formerKey, nil)
	}
}

// appendIndexText writes text as for a topic, but in lower case, which is all that an index's name has.
func appendIndexText(dst, text []byte) []byte {
	start := len(dst)
	dst = appendTopicText(dst, text)
	for i := start; i < len(dst); i++ {
		if 'A' <= dst[i] && dst[i] <= 'Z' {
			dst[i] += 'a' - 'A'
		}
	}
	return dst
}

func indexName(name string) string { return strings.ToLower(topicName(name)) }
