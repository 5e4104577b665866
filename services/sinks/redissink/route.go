package redissink

import (
	"errors"
	"time"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

var errKeyIsReserved = errors.New("the key would overwrite Shunt's own state: a shunt:* key, an offsets hash or a tables_from set")

// RouteOutput implements sink.Routing.
func (Connector) RouteOutput(route *routerv1.Route, reservedKeys *reserved.Keys) *sink.RouteOutput {
	section := route.Redis
	if section == nil {
		return nil
	}
	ttl := section.Ttl.AsDuration()
	return &sink.RouteOutput{
		Key: sink.TemplateSetting{Name: "key", Text: section.Key},
		NewDestination: func(o sink.DestinationOptions) *flowv1.Destination {
			to := &flowv1.RedisDestination{TtlMs: ttl.Milliseconds(), KeepColumns: o.KeepColumns}
			return &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: to}}
		},
		KeepsColumns: true,

		RowNoun: "key",
		CheckSettings: func(keyPrefix string) (setting string, err error) {
			switch {
			case reservedKeys.HasReservedPrefix(keyPrefix):
				return "key", errKeyIsReserved
			case section.Ttl != nil && ttl < time.Millisecond:
				return "ttl", errors.New("expected at least 1ms")
			}
			return "", nil
		},

		RejectionReason: "RESERVED_KEY",
		CheckKey: func(key []byte) error {
			if reservedKeys.Has(key) {
				return errKeyIsReserved
			}
			return nil
		},
	}
}
