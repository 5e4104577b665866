// Package searchsink is the store that writes documents to OpenSearch or Elasticsearch.
//
// # Why a repeated write does no harm
//
// The server holds no mark, so writes are repeated after a crash. Each write has an external
// version, and the server refuses a write whose version is lower than the document's.
//
// Package versions assigns the versions, and explains the lease. The server forgets a deleted
// document's version after index.gc_deletes, so the lease is much shorter than that setting.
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
//   - encoder.go turns writes into bulk requests, which request.go defines.
//   - legal.go checks index names, ids and documents.
//   - send.go sends a bulk request, and retries its items.
//   - response.go decides whether a failed item is retried, becomes a dead letter or holds the flow.
//   - alias.go refuses an alias whose documents may be in several indexes.
package searchsink
