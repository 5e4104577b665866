package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// rolloverAliasHoldsOnlyRoutesThatUpdate is a part of TestOpenSearch.
func rolloverAliasHoldsOnlyRoutesThatUpdate(t *testing.T, search *testbed.Search) {
	env := testbed.New(t)
	source, alias := env.CreateTopic("ODS", 1), env.Name+"t"
	search.SetAlias(t, alias, testbed.Alias{Indexes: []string{alias + "-old"}})
	p := env.Pipeline(searchPipeline(search, "maxwell", ""))
	env.ProduceValues(source, insert("t", `{"id":1}`))
	shunt := p.StartInOneProcess()
	p.WaitCaughtUp(source)

	search.SetAlias(t, alias, testbed.Alias{Indexes: []string{alias + "-old", alias + "-new"}, IsWriteIndex: true})
	env.ProduceValues(source, strings.Replace(insert("t", `{"id":1}`), "insert", "delete", 1), insert("t", `{"id":2}`))
	shunt.WaitForLog("alias " + alias + " points at 2 indexes")
	if offset := env.Redis.HGet(t.Context(), p.OffsetsKey(source), "0").Val(); offset != "1" {
		t.Errorf("the offset is %s, past a delete that missed its document", offset)
	}

	p.Write(searchPipeline(search, "maxwell", ", ops: [insert, snapshot]"))
	p.WaitCaughtUp(source)
	expectDocuments(t, search, alias, map[string]string{"-old/1": `{"id":1}`, "-new/2": `{"id":2}`})
}

// documentsThatAnIngestPipelineFailsOnAreDeadLetters is a part of TestOpenSearch. The ingest
// pipeline is OpenSearch's feature of that name, not Shunt's ingest.
func documentsThatAnIngestPipelineFailsOnAreDeadLetters(t *testing.T, search *testbed.Search) {
	testbed.NeedReal(t)
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	search.Call(t, http.MethodPut, "/_ingest/pipeline/"+env.Name, `{"processors":[
		{"fail":{"if":"ctx.bad != null","message":"bad {{bad}}"}},
		{"dissect":{"if":"ctx.line != null","field":"line","pattern":"%{a} - %{b}"}},
		{"sort":{"if":"ctx.list != null","field":"list"}}]}`)
	search.Call(t, http.MethodPut, "/"+env.Name+"t", fmt.Sprintf(`{"settings":{"default_pipeline":%q}}`, env.Name))
	env.ProduceValues(source, insert("t", `{"id":8}`))
	for id, member := range []string{`"bad":"SECRET"`, `"line":"SECRET"`, `"list":["SECRET",1]`, `"list":["SECRET",null]`} {
		env.ProduceValues(source, insert("t", fmt.Sprintf(`{"id":%d,%s}`, id, member)))
	}
	env.ProduceValues(source, insert("t", `{"id":9}`))
	p := env.Pipeline(searchPipeline(search, "maxwell", ""))
	shunt := p.StartInOneProcess()
	p.WaitCaughtUp(source)

	expectDocuments(t, search, env.Name, map[string]string{"t/8": `{"id":8}`, "t/9": `{"id":9}`})
	var offsets []int64
	for _, l := range deadLetters(t, p) {
		if offsets = append(offsets, l.Offset); l.Reason != "DOCUMENT_REJECTED" || strings.Contains(l.Detail+shunt.Log(), "SECRET") {
			t.Errorf("offset %d: %s: %s", l.Offset, l.Reason, l.Detail)
		}
	}
	if slices.Sort(offsets); !slices.Equal(offsets, []int64{1, 2, 3, 4}) {
		t.Errorf("the letters are for the offsets %v", offsets)
	}
}
