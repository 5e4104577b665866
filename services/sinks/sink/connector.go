package sink

import (
	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/reflect/protoreflect"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
)

// Connector is everything that differs from one store to another. sinks.Stores lists the implementations.
//
// A Connector has no state, and only Connect does I/O. A method that takes a
// destination is called only with destinations of the Connector's own store.
type Connector interface {
	// Name is the store's name in pipeline files, positions, seeks and counts.
	// The store's field in the messages Route and Destination must have the same name.
	Name() string
	// RequireSettings returns nil if the pipeline file configures the store.
	// Otherwise it returns the error that the publisher gives for a write to the store.
	RequireSettings(cfg *config.Config) error

	// The router compiles routes with these methods.
	Routing

	// Replaces says whether a write to the destination replaces what the key held before. The replay of a
	// dead letter leaves such a write out if a later source record has the same key in the same namespace.
	// The namespace is, for example, an index. It is empty for a store that has only one.
	Replaces(d *flowv1.Destination) (namespace string, replaces bool)
	// KeptColumns returns the DestinationOptions.KeepColumns from which the destination was made. A replay must not
	// leave out a write whose column a later write keeps. It returns nil in a store without RouteOutput.KeepsColumns.
	KeptColumns(d *flowv1.Destination) []string
	// SurvivesRedisLoss says whether the store keeps its rows when Redis loses its data. Such a store has
	// lost its stamps, so the ingest holds new records until the rebuild has restored the stamps in all partitions.
	SurvivesRedisLoss() bool

	// OutputFields lists the fields of the message Output that the store uses, beside sink, key and value.
	OutputFields() []protoreflect.Name
	// FillOutput sets those fields from a destination, for explain and tap. The output's key and value are already set.
	FillOutput(out *routerv1.Output, d *flowv1.Destination)
	// DestinationOf is the reverse of FillOutput, for Publisher.Write. The error says what is wrong with the output.
	DestinationOf(out *routerv1.Output) (*flowv1.Destination, error)
	// CheckDestination says what is wrong with a destination that came in Publisher.Deliver.
	CheckDestination(d *flowv1.Destination) error

	// Connect returns the client that all streams of a publisher share.
	// state is the Redis in which a store keeps its marks and stamps.
	Connect(cfg *config.Config, state *redis.Client) (Client, error)
}
