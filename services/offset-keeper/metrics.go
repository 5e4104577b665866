package keeper

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
)

// newMoveCounter starts the series of each cause at zero. Otherwise Prometheus would not see the
// first move of a cause as an increase.
func newMoveCounter() *prometheus.CounterVec {
	moves := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "shunt_keeper_moves_total", Help: "Changes of a partition's offset.",
	}, []string{"cause"})
	for number := range keeperv1.MoveKind_name {
		switch kind := keeperv1.MoveKind(number); kind {
		case keeperv1.MoveKind_MOVE_KIND_UNSPECIFIED, keeperv1.MoveKind_MOVE_KIND_PAUSE, keeperv1.MoveKind_MOVE_KIND_RESUME: // These kinds move no partition.
		default:
			moves.WithLabelValues(causeOf(kind))
		}
	}
	return moves
}

// causeOf returns the name of a kind of move in metrics and logs, such as "seek".
func causeOf(kind keeperv1.MoveKind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "MOVE_KIND_"))
}
