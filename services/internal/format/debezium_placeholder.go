package format

import (
	"bytes"
	"cmp"
	"crypto/md5" //nolint:gosec // Java's name-based UUID is defined by MD5; nothing is secured by it.
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

// DefaultPlaceholder is what Debezium by default sends for a large value that an update left unchanged.
const DefaultPlaceholder = "__debezium_unavailable_value"

// placeholder recognises Debezium's placeholder for an unavailable value. Debezium encodes the
// placeholder to fit the column's type, so each field holds one of those encodings.
type placeholder struct {
	text           string   // in text, json and similar types
	binary         string   // in bytea
	hstore         string   // in hstore as JSON text
	uuid           string   // as the one element of uuid[]
	numbers        []string // as the elements of a numeric array: one for each byte
	minTokenLength int      // a shorter token cannot be any of these encodings
	decoder        unscaledDecoder
}

// newPlaceholder computes all encodings of the placeholder. setting is Options.Placeholder.
func newPlaceholder(setting string) (*placeholder, error) {
	raw := []byte(cmp.Or(setting, DefaultPlaceholder))
	if digits, ok := strings.CutPrefix(setting, "hex:"); ok {
		var err error
		if raw, err = hex.DecodeString(digits); err != nil || len(raw) == 0 {
			return nil, fmt.Errorf("placeholder %q: expected pairs of hexadecimal digits after the prefix", setting)
		}
	}
	id := md5.Sum(raw) //nolint:gosec // See the import.
	id[6], id[8] = id[6]&0x0F|0x30, id[8]&0x3F|0x80
	p := &placeholder{
		text:   string([]rune(string(raw))), // as in Java, bytes that are not UTF-8 become U+FFFD
		binary: base64.StdEncoding.EncodeToString(raw),
		hstore: fmt.Sprintf("{%[1]s:%[1]s}", jsonscan.AppendQuoted(nil, raw)),
		uuid:   fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
	}
	p.minTokenLength = min(len(raw), len(p.uuid)) + 2
	for _, b := range raw {
		p.numbers = append(p.numbers, strconv.Itoa(int(int8(b)))) //nolint:gosec // Java's bytes are signed.
	}
	return p, nil
}

// matches reports whether a column's value is the placeholder, in any encoding.
func (p *placeholder) matches(token []byte) bool {
	return len(token) >= p.minTokenLength && p.matchesShape(token)
}

func (p *placeholder) matchesShape(token []byte) bool {
	switch jsonscan.KindOf(token) {
	case jsonscan.String:
		return jsonscan.Equal(token, p.text) || jsonscan.Equal(token, p.binary) || jsonscan.Equal(token, p.hstore)
	case jsonscan.Array:
		return p.isSoleElement(token) || p.isNumbers(token)
	}
	n := 0
	for name, value := range jsonscan.Members(token) { // hstore as a map
		if n++; !jsonscan.Equal(name, p.text) || !jsonscan.Equal(value, p.text) {
			return false
		}
	}
	return n == 1
}

// isSoleElement reports whether the array has exactly one element, and that element is the
// placeholder.
func (p *placeholder) isSoleElement(array []byte) bool {
	n := 0
	for e := range jsonscan.Elements(array) {
		if n++; !jsonscan.Equal(e, p.text) && !jsonscan.Equal(e, p.binary) && !jsonscan.Equal(e, p.uuid) {
			return false
		}
	}
	return n == 1
}

// isNumbers reports whether the array's elements are the placeholder's bytes, as numbers.
func (p *placeholder) isNumbers(array []byte) bool {
	n := 0
	for element := range jsonscan.Elements(array) {
		if n == len(p.numbers) || !p.isNumber(element, p.numbers[n]) {
			return false
		}
		n++
	}
	return n == len(p.numbers)
}

// isNumber reports whether token is the integer want. For 95 it accepts 95, 95.0, and a base64
// decimal whose digits are 95 followed by any number of zeros. The decimal's scale is ignored,
// because the message may have no schema.
func (p *placeholder) isNumber(token []byte, want string) bool {
	if jsonscan.KindOf(token) == jsonscan.Number {
		whole, fraction, _ := bytes.Cut(token, []byte("."))
		return string(whole) == want && allZeros(fraction)
	}
	if value := jsonscan.Lookup(token, "value"); value != nil {
		token = value
	}
	want, negative := strings.CutPrefix(want, "-")
	e := &p.decoder
	if len(token) > 64 || e.decode(token) != nil || e.negative != negative || len(e.digits) < len(want) {
		return false
	}
	return string(e.digits[:len(want)]) == want && allZeros(e.digits[len(want):])
}

func allZeros(digits []byte) bool { return len(bytes.TrimLeft(digits, "0")) == 0 }
