// Package kafkasink writes facts and dead letters to Kafka.
//
// StreamWriter (stream.go) writes a pipeline's stream, in transactions that also commit the consumer
// group's offsets. Those offsets are Kafka's marks. The publisher is not a member of the group. It commits
// with the member id and generation of the stream's ingest, so the broker refuses a stale ingest's transaction.
// DirectWriter (direct.go) writes what comes outside a stream.
//
// Both writers use the same two parts:
//
//   - The accumulator (accumulator.go) copies each write into a compressed record batch. It does no I/O.
//   - The producer (producer.go and transaction.go) numbers the record batches, and sends them to the partitions' leaders.
//
// franz-go provides the connections and the protocol's messages. Its producer is not used, because that
// producer keeps an object for each record, and copies and compresses the records long after they have left the CPU's cache.
//
// The topics*.go files create the output topics and read their limits. The hanging*.go files end the transactions that a broker's crash left open.
package kafkasink
