// Package searchsink is the store that writes documents to OpenSearch or Elasticsearch.
//
// # Why a repeated write does no harm
//
// The server holds no mark, so writes are repeated after a crash. Each write has an external
// version, and the server refuses a write whose version is lower than the document's.
//
// The version can't come from the source: offsets can't be compared across partitions or topics,
// and timestamps can be equal or run backwards. Instead, a record's version is the time at which the
// record first reached this sink on its timeline, in nanoseconds by Redis's clock. The version is stored
// in Redis before the write. So a record gets the same version after a crash, and a higher version after a seek.
// Package ordering says which writes to leave out because a later change from another partition supersedes them.
//
// # The lease
//
// The server forgets a deleted document's version after index.gc_deletes. An old write that arrived
// after that time would bring the document back. So a stream sends a request only within a lease, which is
// much shorter than index.gc_deletes. The lease starts whenever Redis confirms that no later stream has begun.
//
// # Files
//
// Every store has the first four files:
//   - connector.go implements sink.Connector.
//   - route.go describes the opensearch section of a route.
//   - stream.go implements sink.StreamWriter. Read its Write method first.
//   - direct.go implements sink.DirectWriter.
//
// The other files are particular to OpenSearch:
//   - client.go implements sink.Client, over HTTP.
//   - versions.go maps offsets to versions, and versions.lua stores that map in Redis.
//   - encoder.go turns writes into bulk requests, which request.go defines.
//   - legal.go checks index names, ids and documents.
//   - send.go sends a bulk request, and retries its items.
//   - response.go decides whether a failed item is retried, becomes a dead letter or holds the flow.
//   - alias.go refuses an alias whose documents may be in several indexes.
package searchsink
