package sink

import (
	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
)

// Routing is the part of a Connector that the router uses.
//
// The store only describes its section of a route. The router does the work, in the same way for all
// stores: it parses and fills in the templates, applies masks, removes the old key of a row whose key
// has changed, and keeps two tables from writing the same keys.
type Routing interface {
	// RouteOutput describes the store's section of a route. It returns nil if the route has no such section.
	// reservedKeys are Shunt's own keys in Redis. A store that does not write to that Redis ignores them.
	RouteOutput(route *routerv1.Route, reservedKeys *reserved.Keys) *RouteOutput
}

// RouteOutput describes how one route writes to one store. A store holds each row under a key, and may
// group its keys in namespaces. For this section of a route, the namespace is the index and the key is the id:
//
//	opensearch: {index: "{table}", id: "{pk}"}
//
// Key, RowNoun and NewDestination are required. Several goroutines may call the functions at the same time.
type RouteOutput struct {
	// Key gives the key of a row. If the setting has a default, the store fills in that default.
	Key TemplateSetting
	// Namespace gives the name of an index, a collection or the like. It is nil for a store without namespaces.
	// The values of its variables, such as {table}, are escaped as in a topic's name, to letters, digits and ". _ -".
	Namespace *TemplateSetting
	// LowerCaseNamespace also puts those values in lower case.
	LowerCaseNamespace bool

	// NewDestination returns a new destination with its Sink field set. The router sets the other fields.
	NewDestination func(DestinationOptions) *flowv1.Destination
	// KeepsColumns says that a write can leave some columns of the stored row as they are. If it is
	// false, a row becomes a dead letter when the source has left out one of its columns as unchanged.
	// Leave it false in a store that uses package versions: the kept columns could then not be kept in order.
	KeepsColumns bool

	// RowNoun is the store's word for what holds one row, as in the error "all rows would share one document".
	RowNoun string
	// RequiredSetting is the setting, such as "opensearch.url", that the
	// router's error asks for if Connector.RequireSettings fails.
	RequiredSetting string
	// CheckSettings makes the store's own checks of the section, after the router has checked the templates.
	// keyPrefix is the key's text before its first variable. With an error, CheckSettings returns the
	// name of the wrong setting within the section. It may be nil.
	CheckSettings func(keyPrefix string) (setting string, err error)

	// The three checks below refuse a write that the store must not get. Each may be nil. The row then becomes a
	// dead letter, with RejectionReason as its reason and the error's text as its detail. The text must
	// not quote the argument, which is made of a row's values.
	RejectionReason string
	// CheckNamespace also runs when the route is compiled, with "x" for each variable.
	CheckNamespace func(namespace string) error
	// CheckKey and CheckValue run for each write, so they should not allocate. They must not keep their argument.
	CheckKey func(key []byte) error
	// CheckValue gets valid JSON, which is an object unless the route has each. It gets nil for a delete.
	CheckValue func(value []byte) error
}

// TemplateSetting is a setting whose value is a template.
type TemplateSetting struct {
	// Name is the setting's name within the store's section, such as "id". Errors and dead letters show it.
	Name string
	// Text is the template, such as "user:{pk}".
	Text string
}

// DestinationOptions is what the router knows about the writes to one destination.
type DestinationOptions struct {
	// Namespace has passed CheckNamespace. It is empty for a store without namespaces.
	Namespace string
	// KeepColumns names the members of the value whose stored values must stay. It is empty unless KeepsColumns is set.
	KeepColumns []string
	// KeepFirst says that the route has first_seen, so a store may leave an existing row as it is.
	KeepFirst bool
	// Mutable says that the route may update or delete the rows that it has written.
	Mutable bool
}
