package searchsink

import (
	"cmp"
	"errors"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// A row is always an object, so only an item of a route's each can fail checkDocument.
var errItemNotAnObject = errors.New("each: a document must be an object; use select")

// RouteOutput implements sink.Routing.
func (Connector) RouteOutput(route *routerv1.Route, _ *reserved.Keys) *sink.RouteOutput {
	section := route.Opensearch
	if section == nil {
		return nil
	}
	return &sink.RouteOutput{
		Key:                sink.TemplateSetting{Name: "id", Text: cmp.Or(section.Id, "{pk}")},
		Namespace:          &sink.TemplateSetting{Name: "index", Text: section.Index},
		LowerCaseNamespace: true,
		NewDestination: func(o sink.DestinationOptions) *flowv1.Destination {
			to := &flowv1.OpenSearchDestination{Index: o.Namespace, KeepFirst: o.KeepFirst, Mutable: o.Mutable}
			return &flowv1.Destination{Sink: &flowv1.Destination_Opensearch{Opensearch: to}}
		},
		// OpenSearch's partial update takes no external version, so such updates could not be kept in order.
		KeepsColumns: false,

		RowNoun:         "document",
		RequiredSetting: "opensearch.url",

		RejectionReason: "ILLEGAL_DOCUMENT",
		CheckNamespace:  checkIndexName,
		CheckKey:        checkID,
		CheckValue: func(value []byte) error {
			if checkDocument(value) != nil {
				return errItemNotAnObject
			}
			return nil
		},
	}
}
