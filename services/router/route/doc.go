// Package route turns source records into writes, as the routes of a pipeline file say.
//
// A Plan is the compiled routes. It never changes, so goroutines share it. A Splitter applies a Plan to
// inputs, and belongs to one goroutine. The package does no I/O. It reads Redis through the
// interface State, with queries that cover a whole input or batch and never a single record.
//
// Read splitter.go first, and then row.go. A record goes through these functions:
//
//	Splitter.Split   splitter.go   turns one input into one or more batches
//	routeRecord      splitter.go   parses a record into changed rows
//	boundRoutesOf    bind.go       finds the routes for the row's table and operation
//	decide           condition.go  evaluates each route's tables_from, unless and when
//	removeStaleKeys  stale.go      deletes the keys that an updated row no longer has
//	writeOutputs     row.go        applies first_seen and lookup, and shapes the value
//	writeKafka       kafka.go      adds the write of a Kafka record
//	writeStore       store.go      adds the write to a store
//	addDeadLetters   letters.go    adds a dead letter for each route that failed
//
// compile.go builds the Plan. Package template implements topics, keys and headers with placeholders.
// Package shape implements select, add, drop and mask. A store describes its own section of a
// route through sink.Routing, so a new store needs no change here.
package route
