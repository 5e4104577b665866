package searchsink

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// This file has the checks of a write that Shunt makes itself, because the server would refuse
// a whole bulk request for one such write. OpenSearch and Elasticsearch have the same limits.

var (
	errIllegalIndex = errors.New(`an index's name must be 1 to 255 bytes of lower case, start with none of - _ + . and hold no space and none of \ / * ? " < > | , # :`) //nolint:staticcheck // The colon is one of the listed characters.
	errIllegalID    = errors.New("a document's id must be 1 to 512 bytes of UTF-8")
	errNotAnObject  = errors.New("a document must be a JSON object")
)

// checkIndexName returns nil if a name stands for one ordinary index. It refuses a pattern,
// date arithmetic, another cluster's index and the server's own indexes.
func checkIndexName(index string) error {
	if index == "" || len(index) > 255 || !utf8.ValidString(index) || index != strings.ToLower(index) ||
		strings.ContainsAny(index[:1], "-_+.") || strings.ContainsAny(index, ` \/*?"<>|,#:`) || strings.ContainsFunc(index, unicode.IsControl) {
		return errIllegalIndex
	}
	return nil
}

func checkID(id []byte) error {
	if len(id) == 0 || len(id) > 512 || !utf8.Valid(id) {
		return errIllegalID
	}
	return nil
}

// checkDocument looks only at the start of the JSON text. A nil document is a delete.
func checkDocument(document []byte) error {
	if document != nil && jsonscan.KindOf(document) != jsonscan.Object {
		return errNotAnObject
	}
	return nil
}
