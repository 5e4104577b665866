// Package traps tests the corners of Kafka and Redis that a promise depends on:
// places where a broker, a client library or Redis does something other than
// what one would assume. The tests run on the embedded and the real servers.
package traps
