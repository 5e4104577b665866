package route

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/sinks"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// collectionStore is a store that the router knows only through its description. It has no
// message of its own in flow.proto, so it borrows the destination of OpenSearch.
type collectionStore struct{ sink.Connector }

func (collectionStore) Name() string { return "collections" }

func (collectionStore) RequireSettings(*config.Config) error { return nil }

func (collectionStore) RouteOutput(route *routerv1.Route, _ *reserved.Keys) *sink.RouteOutput {
	if route.Name != "new" {
		return nil
	}
	return &sink.RouteOutput{
		Key:       sink.TemplateSetting{Name: "id", Text: "{pk}"},
		Namespace: &sink.TemplateSetting{Name: "collection", Text: "{table}_{row.shop}"},
		RowNoun:   "entry",
		NewDestination: func(o sink.DestinationOptions) *flowv1.Destination {
			return &flowv1.Destination{Sink: &flowv1.Destination_Opensearch{Opensearch: &flowv1.OpenSearchDestination{Index: o.Namespace}}}
		},
	}
}

func TestANewStoreNeedsOnlyItsDescription(t *testing.T) {
	builtIn := sinks.Stores
	sinks.Stores = append(slices.Clone(builtIn), collectionStore{})
	t.Cleanup(func() { sinks.Stores = builtIn })

	h := newHarness(t, `- {name: new}`)
	h.expect(maxwell("d.Orders", "update", `{"id":1,"shop":"N"}`, `{"shop":"S"}`), "DELETE Orders_S/1", `PUT Orders_N/1 {"id":1,"shop":"N"}`)
	h.expect(maxwell("d.Orders", "insert", `{"id":1}`), "dead new MISSING_KEY")
	h.expectDetail(`collections.collection needs column "shop"`)
	h.expect(maxwell("other.Orders", "insert", `{"id":1,"shop":"N"}`), "dead new KEY_CONFLICT")
	h.expectDetail("keys shunt:collections:Orders_*/* hold")
	if _, err := compile(preamble + `- {name: r}`); !strings.HasSuffix(fmt.Sprint(err), " or collections") {
		t.Errorf("a route without an output: %v", err)
	}
}
