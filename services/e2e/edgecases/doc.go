// Package edgecases tests the edge cases of Kafka and Redis that a guarantee depends on. In each
// case, a broker, a client library or Redis behaves in an unexpected way. The tests run on
// the embedded and the real servers. Shared helpers are in helpers_test.go.
package edgecases
