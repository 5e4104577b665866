package route

import "fmt"

// The reasons of the router's dead letters.
const (
	ReasonInvalidMessage      = "INVALID_MESSAGE"
	ReasonRecordTooLarge      = "RECORD_TOO_LARGE"
	ReasonTruncate            = "TRUNCATE"
	ReasonNoTable             = "NO_TABLE"
	ReasonMissingKey          = "MISSING_KEY"
	ReasonKeyConflict         = "KEY_CONFLICT"
	ReasonReservedKey         = "RESERVED_KEY"
	ReasonIllegalTopic        = "ILLEGAL_TOPIC"
	ReasonReservedTopic       = "RESERVED_TOPIC"
	ReasonUnavailableValue    = "UNAVAILABLE_VALUE"
	ReasonExpressionFailed    = "EXPRESSION_FAILED"
	ReasonMaskedColumnMissing = "MASKED_COLUMN_MISSING"
	ReasonInvalidJSONText     = "INVALID_JSON_TEXT"
	ReasonOutputLimit         = "OUTPUT_LIMIT"
	ReasonIllegalDocument     = "ILLEGAL_DOCUMENT"
	ReasonBadTime             = "BAD_TIME"
	ReasonTooLate             = "TOO_LATE"
	ReasonLookupInvalid       = "LOOKUP_INVALID"
)

// A failure is why a record becomes a dead letter. Its detail may name tables
// and columns, and never holds a value.
type failure struct{ reason, detail string }

func failf(reason, format string, args ...any) *failure {
	return &failure{reason, fmt.Sprintf(format, args...)}
}

var (
	failTruncate = failf(ReasonTruncate, "the table was truncated, and its rows remain in the route's outputs")
	failNoTable  = failf(ReasonNoTable, "the route's output is named after the table, and a plain JSON event has none; limit the route with from")
	// To remove the key might remove another row's, and to keep it might keep a stale one.
	failNoFormerRow = failf(ReasonUnavailableValue, "the row does not match, and the update has no former values to say whether it held its key; give the table REPLICA IDENTITY FULL, or put {pk} in the key")
	failNoKey       = failf(ReasonMissingKey, "the table has no primary key; name its key in the route's key_columns")
)
