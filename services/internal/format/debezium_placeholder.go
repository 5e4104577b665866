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

// placeholder recognises the stand-in in each shape that Debezium gives it to fit a column's type.
type placeholder struct {
	text           string   // in text, json and the like
	binary         string   // in bytea
	hstore         string   // in hstore as JSON text
	uuid           string   // as the one element of uuid[]
	numbers        []string // as the elements of a numeric array: one for each byte
	minTokenLength int      // no shorter token can be any of these
	decoder        unscaledDecoder
}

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

func (p *placeholder) isSoleElement(array []byte) bool {
	n := 0
	for e := range jsonscan.Elements(array) {
		if n++; !jsonscan.Equal(e, p.text) && !jsonscan.Equal(e, p.binary) && !jsonscan.Equal(e, p.uuid) {
			return false
		}
	}
	return n == 1
}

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

// isNumber accepts 95, 95.0, and 95 as a decimal of any scale, since the schema may be missing.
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

const (
	// minToastBytes is the size below which PostgreSQL never stores a value out of line.
	minToastBytes = 24
	// maxInterned and maxInternedBytes bound the column names that are kept for reuse.
	maxInterned      = 4096
	maxInternedBytes = 256
)

// toastFiller deals with the rows in which a placeholder was seen.
type toastFiller struct {
	placeholder     *placeholder
	out, nameBuffer []byte
	oldColumns      [][2][]byte // name and value
	unavailable     []string
	interned        map[string]string
}

// fill replaces placeholders in row by the real values in old, and names the columns for which old has none.
func (t *toastFiller) fill(row, old []byte) (filled []byte, unavailable []string) {
	t.out, t.oldColumns, t.unavailable = t.out[:0], t.oldColumns[:0], t.unavailable[:0]
	for name, value := range jsonscan.Members(old) {
		t.oldColumns = append(t.oldColumns, [2][]byte{name, value})
	}
	rest, columnIndex := row, 0
	for name, value := range jsonscan.Members(row) {
		if columnIndex++; !t.placeholder.matches(value) {
			continue
		}
		if earlier := t.oldValue(columnIndex-1, name); earlier != nil {
			before, after := splitAround(rest, value)
			t.out, rest = append(append(t.out, before...), earlier...), after
		} else {
			t.unavailable = append(t.unavailable, t.intern(name))
		}
	}
	t.out = append(t.out, rest...)
	if len(t.unavailable) == 0 {
		return t.out, nil
	}
	return t.out, t.unavailable
}

// oldValue returns a column's value in the before image, which lists columns in the same order.
//
// An image of only the replica identity has null, zero or the column's default
// in the other columns. Those are told from a real value by being too short to
// have been stored out of line.
func (t *toastFiller) oldValue(columnIndex int, name []byte) []byte {
	if columnIndex >= len(t.oldColumns) || !bytes.Equal(t.oldColumns[columnIndex][0], name) {
		return nil
	}
	if value := t.oldColumns[columnIndex][1]; len(value) > minToastBytes && !t.placeholder.matches(value) {
		return value
	}
	return nil
}

func (t *toastFiller) intern(token []byte) string {
	t.nameBuffer = t.nameBuffer[:0]
	text := jsonscan.Text(token, &t.nameBuffer)
	if name, ok := t.interned[string(text)]; ok {
		return name
	}
	if t.interned == nil || len(t.interned) == maxInterned {
		t.interned = map[string]string{}
	}
	name := string(text)
	if len(name) <= maxInternedBytes {
		t.interned[name] = name
	}
	return name
}
