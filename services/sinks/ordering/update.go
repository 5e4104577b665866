package ordering

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

var (
	//go:embed update.lua
	updateSource string
	updateScript = redis.NewScript(updateSource)
)

// VersionRequest asks UpdateStamps for consecutive document versions. The zero value asks for none.
// A later call gets higher versions than an earlier call, whichever streams make the calls.
type VersionRequest struct {
	// Count is the number of versions, and Floor is the lowest version that is acceptable.
	Count, Floor int64
}

// Result is what UpdateStamps returns.
type Result struct {
	// Decisions has one entry for each change, in the order of the changes.
	Decisions []Decision
	// Newest is the time of the newest stamp. FirstVersion is the first of the requested versions.
	Newest, FirstVersion int64
}

// UpdateStamps stores a stamp for each key that one of the changes wins, and decides
// which changes are superseded. It is safe to call again with the same changes.
func (c Chunk) UpdateStamps(ctx context.Context, client redis.Cmdable, changes []Change, versions VersionRequest) (Result, error) {
	// The first attempt assumes that each key has no stamp, or a stamp from the change's own partition. The
	// script returns the stored stamps of the keys for which that was wrong, and the next attempt decides with
	// those stamps.
	stored := map[string]string{}
	for conflicting := map[string]bool(nil); ; {
		decisions, updates := decide(changes, c.tags, stored, c.now)
		alreadyStored := func(u stampUpdate) bool { return conflicting != nil && !conflicting[u.key] }
		if versions.Count == 0 {
			updates = slices.DeleteFunc(updates, alreadyStored)
		}
		// Each attempt gets new, higher versions. If another stream has meanwhile replaced a stamp that an
		// earlier attempt stored, this stream's older change would get the higher version. So when
		// versions are requested, the script also checks that the stored stamps are still this partition's.
		for i := range updates {
			if alreadyStored(updates[i]) {
				updates[i].expected = ""
			}
		}
		reply, err := updateScript.Run(ctx, client, c.keys, c.scriptArgs(updates, versions)...).Slice()
		if err != nil {
			return Result{}, fmt.Errorf("stamping changes in Redis: %w", err)
		}
		newest, version, conflicts := reply[0].(int64), reply[1].(int64), reply[2].([]any)
		if len(conflicts) == 0 {
			return Result{decisions, newest, version * versionsPerMicrosecond}, nil
		}
		conflicting = map[string]bool{}
		for pair := range slices.Chunk(conflicts, 2) {
			key := pair[0].(string)
			stored[key], conflicting[key] = pair[1].(string), true
		}
	}
}

// A version is a time in nanoseconds. Lua's numbers can't hold such a value exactly, so the script counts in microseconds.
const versionsPerMicrosecond = 1000

// scriptArgs returns the ARGV of update.lua.
func (c Chunk) scriptArgs(updates []stampUpdate, v VersionRequest) []any {
	var newest int64
	args := make([]any, 6, 6+3*len(updates))
	for i := range updates {
		// A pointer to a string fits in an interface without an allocation, and go-redis accepts such a pointer.
		u := &updates[i]
		args, newest = append(args, &u.key, &u.expected, &u.text), max(newest, u.time)
	}
	roundUp := func(n int64) int64 { return (n + versionsPerMicrosecond - 1) / versionsPerMicrosecond }
	copy(args, []any{mark.FormatVersion, newest, roundUp(v.Count), roundUp(v.Floor), c.replacedPrefix, c.ownTags})
	return args
}
