package redisconn

import (
	"errors"
	"testing"
)

func TestAPolicyIsRefusedIfItCanEvictRows(t *testing.T) {
	for policy, want := range map[string]struct{ withoutTTL, withTTL bool }{
		"noeviction": {false, false}, "": {false, false},
		"volatile-lru": {false, true}, "volatile-lfu": {false, true}, "volatile-random": {false, true}, "volatile-ttl": {false, true},
		"allkeys-lru": {true, true}, "allkeys-lfu": {true, true}, "allkeys-random": {true, true},
	} {
		for expires, refused := range map[bool]bool{false: want.withoutTTL, true: want.withTTL} {
			if err := checkEviction(policy, expires); errors.Is(err, ErrUnsuitable) != refused {
				t.Errorf("policy %q, rows expire %v: got %v", policy, expires, err)
			}
		}
	}
}
