package keeper

import (
	"sync"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// maxCachedStates bounds the memory of a keeper that serves many groups. A full cache is emptied.
const maxCachedStates = 1 << 15

// stateCache holds the states that this replica last stored, so that a commit usually needs no read
// of Redis. A cached state may be out of date. That is safe, because the swap compares the state
// with Redis.
type stateCache struct {
	mu     sync.Mutex
	states map[cacheKey]storedState
}

type cacheKey struct {
	group string
	mark.Partition
}

func (c *stateCache) store(u updateRequest, states []storedState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.states == nil || len(c.states) >= maxCachedStates {
		c.states = map[cacheKey]storedState{}
	}
	for i, p := range u.partitions {
		c.states[cacheKey{u.group, p}] = states[i]
	}
}

// load returns the cached state of each partition. A partition that is not cached gets the zero
// state, as if it was never opened.
func (c *stateCache) load(u updateRequest) []storedState {
	c.mu.Lock()
	defer c.mu.Unlock()
	states := make([]storedState, len(u.partitions))
	for i, p := range u.partitions {
		states[i] = c.states[cacheKey{u.group, p}]
	}
	return states
}
