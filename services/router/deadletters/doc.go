// Package deadletters lists, gets and replays the dead letters of a pipeline.
// The stored form of a letter is in package internal/deadletter.
//
// A replay sends a letter's record through the current routes. It writes only
// what the letter left undelivered, and never writes over a later change.
//
// These files do the I/O. For the replay, read replay.go first.
//
//   - list.go: List and Get.
//   - replay.go: the steps of a replay, and its requests to the publisher.
//   - replay_select.go: finds the page of letters that a request selects.
//   - replay_route.go: gets each letter's record, and routes it.
//   - replay_scan.go: reads the source topics for later writes to the same keys.
//
// The files named decide_*.go hold the decisions. They take values, return values and do no I/O.
//
//   - decide_scope.go: which rows, routes and sinks a letter stands for.
//   - decide_writes.go: which of the record's outputs the replay writes.
//   - decide_untaken.go: whether a letter stays open because no route takes its rows.
//   - decide_conflicts.go: which writes a later change supersedes.
//
// Calls share no state, and each call runs in the caller's goroutine.
package deadletters
