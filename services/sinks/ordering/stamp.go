package ordering

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// stamp describes the latest change to a key. Its stored text is the time in
// timeDigits digits, the tag, and then the kept columns as JSON, if there are any.
type stamp struct {
	// time is the change's timestamp, in milliseconds.
	time int64
	// tag identifies the change's source partition. It is empty for a key without a stamp.
	tag string
	// keptColumns lists the columns that every change has left out since the stamp got this tag.
	keptColumns []string
}

// The Lua scripts rely on these two lengths.
const timeDigits, tagLength = 13, 8

// tagOf returns a short hash of the partition's topic and number.
func tagOf(p mark.Partition) string {
	sum := sha256.Sum256([]byte(p.String()))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:tagLength]
}

// String returns the text that Redis stores.
func (s stamp) String() string {
	var buffer [64]byte
	const leadingOne = 10_000_000_000_000 // Adding this number pads the time with zeros. The leading 1 is then cut off.
	text := strconv.AppendInt(buffer[:0], leadingOne+s.time, 10)[1:]
	text = append(text, s.tag...)
	if len(s.keptColumns) > 0 {
		columns, _ := json.Marshal(s.keptColumns) // Strings always encode.
		text = append(text, columns...)
	}
	return string(text)
}

// parseStamp treats a damaged stamp as no stamp. That is acceptable, because a stamp only lasts until the
// watermark passes it.
func parseStamp(text string) (s stamp) {
	if len(text) < timeDigits+tagLength {
		return s
	}
	timestamp, _ := strconv.ParseUint(text[:timeDigits], 10, 63)
	s.time, s.tag = int64(timestamp), text[timeDigits:timeDigits+tagLength]
	_ = json.Unmarshal([]byte(text[timeDigits+tagLength:]), &s.keptColumns) // Most stamps have no columns.
	return s
}
