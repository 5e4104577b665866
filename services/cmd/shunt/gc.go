package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// By default Go collects garbage when the heap has doubled. That suits Shunt badly. A large heap is mostly buffers,
// which the collector need not scan, so doubling wastes memory. And a small heap doubles so often that the collector wastes CPU.
// So Shunt lets the heap grow by a fixed number of bytes, its headroom.

// gcHeadroom returns a command's headroom. One process for all services makes the garbage of four.
func gcHeadroom(command string) uint64 {
	if command == "run" {
		return 14 << 20
	}
	return 6 << 20
}

// gcPercent returns the GOGC that gives a heap with that many live bytes its headroom. A very large heap gets a quarter of its size.
func gcPercent(live, headroom uint64) int {
	const goMinimumHeap = 4 << 20
	return int(max(100*headroom/max(live, goMinimumHeap), 25))
}

// keepGCHeadroom sets GOGC now, and again after each collection.
func keepGCHeadroom(headroom uint64) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64(), headroom))
	// The next collection frees this object, and then runs the cleanup. A tiny object could share its memory with a live one.
	runtime.AddCleanup(new([64]byte), keepGCHeadroom, headroom)
}
