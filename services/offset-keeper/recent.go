package keeper

import (
	"sync"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// maxRecent bounds the memory of a keeper that serves many groups.
const maxRecent = 1 << 15

// recent holds what this keeper last stored. That is only a guess at what Redis
// holds, but a swap checks it, and a right guess saves a commit its read.
type recent struct {
	mu     sync.Mutex
	states map[recentKey]stored
}

type recentKey struct {
	group string
	mark.Partition
}

func (r *recent) put(u update, states []stored) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.states == nil || len(r.states) >= maxRecent {
		r.states = map[recentKey]stored{}
	}
	for i, p := range u.partitions {
		r.states[recentKey{u.group, p}] = states[i]
	}
}

// get gives a partition that it doesn't know the state of one that was never opened.
func (r *recent) get(u update) []stored {
	r.mu.Lock()
	defer r.mu.Unlock()
	states := make([]stored, len(u.partitions))
	for i, p := range u.partitions {
		states[i] = r.states[recentKey{u.group, p}]
	}
	return states
}
