// Package failure says why the router turns a record into a dead letter.
package failure

import (
	"errors"
	"fmt"
	"strings"

	"github.com/shunt-cdc/shunt/services/router/expr"
)

// The reasons of the router's dead letters. Users filter dead letters by these texts, so a text must
// never change. Each store adds a reason of its own: see sink.RouteOutput.
const (
	InvalidMessage      = "INVALID_MESSAGE"
	RecordTooLarge      = "RECORD_TOO_LARGE"
	Truncate            = "TRUNCATE"
	NoTable             = "NO_TABLE"
	MissingKey          = "MISSING_KEY"
	KeyConflict         = "KEY_CONFLICT"
	IllegalTopic        = "ILLEGAL_TOPIC"
	ReservedTopic       = "RESERVED_TOPIC"
	UnavailableValue    = "UNAVAILABLE_VALUE"
	ExpressionFailed    = "EXPRESSION_FAILED"
	MaskedColumnMissing = "MASKED_COLUMN_MISSING"
	InvalidJSONText     = "INVALID_JSON_TEXT"
	OutputLimit         = "OUTPUT_LIMIT"
	BadTime             = "BAD_TIME"
	TooLate             = "TOO_LATE"
	LookupInvalid       = "LOOKUP_INVALID"
)

// Failure is why a record becomes a dead letter. It is not an error, because an error stops the
// stream, and after a failure the stream goes on. Records share failures, so nobody may change one.
type Failure struct {
	Reason string
	// Detail may name tables and columns. It never holds a value of a row.
	Detail string
}

// Newf returns a failure with a formatted detail.
func Newf(reason, format string, args ...any) *Failure {
	return &Failure{reason, fmt.Sprintf(format, args...)}
}

// OfExpression returns the failure for an error of the expression in the named setting.
func OfExpression(setting string, err error) *Failure {
	if e, ok := errors.AsType[*expr.Error](err); ok && e.Unavailable {
		return Newf(UnavailableValue, "%s: %v", setting, err)
	}
	return Newf(ExpressionFailed, "%s: %v", setting, err)
}

// OfUnavailableColumn returns the failure of a setting that needs a column which the source did not send.
func OfUnavailableColumn(setting, column string) *Failure {
	return Newf(UnavailableValue, "%s needs column %q, which the source left out as unchanged; give the table REPLICA IDENTITY FULL", setting, ShortName(column))
}

// ShortName limits the length of a name that came from a record, for use in a detail, an error or a count.
func ShortName(name string) string {
	const maxBytes = 300
	if len(name) <= maxBytes {
		return name
	}
	return strings.ToValidUTF8(name[:maxBytes], "") + "..."
}
