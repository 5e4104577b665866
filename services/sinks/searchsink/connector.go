package searchsink

import (
	"cmp"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/reflect/protoreflect"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const name = "opensearch"

// Connector is the sink.Connector for OpenSearch and Elasticsearch.
type Connector struct{}

// Name implements sink.Connector.
func (Connector) Name() string { return name }

var errNoSettings = rpc.Errorf(codes.FailedPrecondition, "NO_OPENSEARCH",
	"a write is for OpenSearch, but the publisher's pipeline file has no opensearch.url; after adding it, restart the publisher")

// RequireSettings implements sink.Connector.
func (Connector) RequireSettings(cfg *config.Config) error {
	if cfg.Opensearch == nil {
		return errNoSettings
	}
	return nil
}

// Replaces implements sink.Connector. A first_seen document is written only if the index lacks the document.
func (Connector) Replaces(d *flowv1.Destination) (namespace string, replaces bool) {
	return d.GetOpensearch().Index, !d.GetOpensearch().KeepFirst
}

// KeptColumns implements sink.Connector. A document is always written whole.
func (Connector) KeptColumns(*flowv1.Destination) []string { return nil }

// SurvivesRedisLoss implements sink.Connector.
func (Connector) SurvivesRedisLoss() bool { return true }

// OutputFields implements sink.Connector.
func (Connector) OutputFields() []protoreflect.Name { return []protoreflect.Name{"index"} }

// FillOutput implements sink.Connector.
func (Connector) FillOutput(out *routerv1.Output, d *flowv1.Destination) {
	out.Index = d.GetOpensearch().Index
}

// DestinationOf implements sink.Connector.
func (Connector) DestinationOf(out *routerv1.Output) (*flowv1.Destination, error) {
	document := rpc.OptionalBytes(out.Value)
	if err := cmp.Or(checkIndexName(out.Index), checkID([]byte(out.GetKey())), checkDocument(document)); err != nil {
		return nil, err
	}
	// The router has validated the JSON of a pipeline's documents, but nobody has validated this one.
	if document != nil && jsonscan.Validate(document) != nil {
		return nil, errNotAnObject
	}
	return &flowv1.Destination{Sink: &flowv1.Destination_Opensearch{Opensearch: &flowv1.OpenSearchDestination{Index: out.Index}}}, nil
}

// CheckDestination implements sink.Connector. An illegal index is not an error here: the write is rejected
// later, and the other writes go on.
func (Connector) CheckDestination(*flowv1.Destination) error { return nil }

// Connect implements sink.Connector.
func (Connector) Connect(cfg *config.Config, state *redis.Client) (sink.Client, error) {
	return newClient(cfg, state)
}
