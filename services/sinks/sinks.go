// Package sinks lists the systems that Shunt writes to.
//
// Kafka is built in, because a Kafka transaction is what commits a batch. Every other sink is a
// store, which holds each row under a key. The services know a store only through its
// sink.Connector. "Adding a sink" in docs/contributing.md gives the steps for a new store.
package sinks

import (
	"strings"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/redissink"
	"github.com/shunt-cdc/shunt/services/sinks/searchsink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// Stores is the one list of the stores. The publisher writes a batch to the stores in this order.
var Stores = []sink.Connector{
	redissink.Connector{},
	searchsink.Connector{},
}

// Names returns the names of all sinks, with Kafka's first.
func Names() []string {
	names := []string{mark.Kafka}
	for _, store := range Stores {
		names = append(names, store.Name())
	}
	return names
}

// Store returns the store with the given name. It returns nil for Kafka and for an unknown name.
func Store(name string) sink.Connector {
	for _, store := range Stores {
		if store.Name() == name {
			return store
		}
	}
	return nil
}

// StoreOf returns the store that a destination belongs to. It returns nil for a Kafka topic and for a dead letter.
func StoreOf(d *flowv1.Destination) sink.Connector { return Store(mark.SinkOf(d)) }

// NamesInWords lists the names of all sinks for a message, as in "kafka, redis or opensearch".
func NamesInWords() string {
	names := Names()
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}
