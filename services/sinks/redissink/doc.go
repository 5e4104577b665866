// Package redissink is the store that writes rows to Redis.
//
// # Why a crash repeats nothing
//
// Redis holds a mark for each source partition: the offset below which Redis has all the
// writes. One transaction applies the writes of a chunk and moves the marks of the chunk's
// partitions, so the rows and the marks always agree.
//
//   - After a crash, the new stream reads the marks, and skips each write below its partition's mark.
//   - A transaction commits only if each mark is still where this stream left it. The stream
//     checks that under WATCH. So a stale publisher can't put an older row back.
//   - If Redis loses data, a mark is missing or behind, and the same check fails.
//
// A Lua script could do the same as the transaction. But Redis hashes and copies
// each of a script's arguments, which costs Redis more than the write itself.
//
// # Files
//
// Every store has the first four files. For a new store, follow searchsink: the mark, the outbox
// and the replay's WATCH work only because these rows are in the Redis that holds Shunt's state.
//   - connector.go implements sink.Connector and sink.Client.
//   - route.go describes the redis section of a route.
//   - stream.go implements sink.StreamWriter. Read its Write method first.
//   - direct.go implements sink.DirectWriter.
//
// The other files are particular to Redis:
//   - transaction.go checks and moves the marks.
//   - rows.go turns writes into Redis commands.
//   - columns.go merges a row that lacks some columns with the stored row.
//   - outbox.go keeps dead letters in Redis until Kafka has committed them.
package redissink
