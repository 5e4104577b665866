package template

import (
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

var (
	// PartlyMaskedKey is the failure of a StoreKey that holds a column which is masked with keep_last.
	PartlyMaskedKey = failure.Newf(failure.MissingKey, "a Redis key or a document's id cannot hold a column masked with keep_last, or rows would share keys; use hash_key")

	failNoPrimaryKey = failure.Newf(failure.MissingKey, "the table has no primary key; name its key in the route's key_columns")
)

// Problem says why a template could not use a value. If no exported field is set, the value is absent or null.
//
// Many problems are harmless: a header with a null value, for example, is left out.
// So a Problem costs no allocation until the caller asks for its Failure.
type Problem struct {
	// Unavailable says that the source did not send the column, because the column did not change.
	Unavailable bool
	// Cause is set if the table has no primary key, or if the value's masks forbid or prevent its use.
	Cause *failure.Failure

	column []byte
	// kind is jsonscan.Absent or jsonscan.Null.
	kind jsonscan.Kind
}

// MaskFailed says that the row has the value, but the value's masks could not be applied.
func (p *Problem) MaskFailed() bool {
	return p.Cause != nil && p.Cause.Reason == failure.InvalidJSONText
}

// Failure describes the problem for a dead letter. setting is the template's setting, such as "kafka.key".
func (p *Problem) Failure(setting string) *failure.Failure {
	switch {
	case p.Cause != nil:
		return p.Cause
	case p.Unavailable:
		return failure.OfUnavailableColumn(setting, string(p.column))
	default:
		return failure.Newf(failure.MissingKey, "%s needs column %q, which is %v", setting, failure.ShortName(string(p.column)), p.kind)
	}
}
