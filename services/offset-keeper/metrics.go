package keeper

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
)

// newMoveCounter starts each cause at zero, or Prometheus would not see its first move as an increase.
func newMoveCounter() *prometheus.CounterVec {
	moves := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "shunt_keeper_moves_total", Help: "Changes of a partition's offset.",
	}, []string{"cause"})
	for kind := range keeperv1.MoveKind_name {
		if kind != 0 && kind <= int32(keeperv1.MoveKind_MOVE_KIND_REBUILD) { // A pause moves no partition.
			moves.WithLabelValues(causeOf(keeperv1.MoveKind(kind)))
		}
	}
	return moves
}

func causeOf(kind keeperv1.MoveKind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "MOVE_KIND_"))
}
