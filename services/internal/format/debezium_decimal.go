package format

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
)

const (
	// maxDecimalBytes allows over 9,800 digits. The time to print a number grows with the square of
	// its length.
	maxDecimalBytes = 4096
	// maxScale is the most digits that PostgreSQL allows after the point.
	maxScale = 16383
	// maxPadding is the most zeros that are added to a number. A number that needs more is written
	// with an exponent.
	maxPadding = 40
)

var (
	errNotBase64   = errors.New("the decimal is not a number in base64")
	errDecimalSize = fmt.Errorf("the decimal is longer than %d bytes", maxDecimalBytes)
	errScale       = fmt.Errorf("the decimal's scale is not an integer within ±%d", maxScale)
)

// decimalWriter copies rows, and replaces Kafka Connect's base64 decimals with exact JSON numbers.
// All other bytes, including white space, are copied unchanged.
type decimalWriter struct {
	out        []byte
	rest       []byte // the part of the current row that is not yet copied to out
	nameBuffer []byte
	err        error
	unscaledDecoder
}

func (w *decimalWriter) reset() { w.out, w.err = w.out[:0], nil }

// rewriteRow returns the rewritten row, which is valid until reset. A column that holds the
// placeholder skip is copied unchanged. On an error, rewriteRow sets w.err and returns nil.
func (w *decimalWriter) rewriteRow(row []byte, l *decimalLayout, skip *placeholder) []byte {
	if row == nil || l == nil || w.err != nil {
		return row
	}
	if l.kind != structWithDecimals {
		w.err = errSchema
		return nil
	}
	start := len(w.out)
	w.rest = row
	for name, value := range jsonscan.Members(row) {
		if column := w.memberLayout(l, name); column != nil && !skip.matches(value) {
			if err := w.rewriteValue(value, column); err != nil {
				// The error may quote the name, because the name is in the schema and is not row
				// data.
				w.err = fmt.Errorf("column %.64q: %w", jsonscan.AppendText(nil, name), err)
				return nil
			}
		}
	}
	w.out = append(w.out, w.rest...)
	return w.out[start:len(w.out):len(w.out)]
}

func (w *decimalWriter) memberLayout(l *decimalLayout, name []byte) *decimalLayout {
	w.nameBuffer = w.nameBuffer[:0]
	return l.members[string(jsonscan.Text(name, &w.nameBuffer))]
}

// rewriteValue rewrites all decimals in token, which has the layout l.
func (w *decimalWriter) rewriteValue(token []byte, l *decimalLayout) error {
	switch kind := jsonscan.KindOf(token); {
	case kind == jsonscan.Null, kind == jsonscan.Number: // With decimal.format=NUMERIC, decimals are already numbers.
	case l.kind == invalidSchema:
		return l.err
	case l.kind == fixedDecimal:
		return w.replaceWithNumber(token, token, l.scale)
	case l.kind == variableDecimal:
		scale, ok := jsonscan.Int(jsonscan.Lookup(token, "scale"))
		if !ok {
			return errScale
		}
		return w.replaceWithNumber(token, jsonscan.Lookup(token, "value"), scale)
	case l.kind == arrayWithDecimals:
		return w.rewriteElements(token, l.element)
	default:
		return w.rewriteMembers(token, l)
	}
	return nil
}

func (w *decimalWriter) rewriteElements(token []byte, l *decimalLayout) error {
	for element := range jsonscan.Elements(token) {
		if err := w.rewriteValue(element, l); err != nil {
			return err
		}
	}
	return nil
}

func (w *decimalWriter) rewriteMembers(token []byte, l *decimalLayout) error {
	for name, value := range jsonscan.Members(token) {
		if member := w.memberLayout(l, name); member != nil {
			if err := w.rewriteValue(value, member); err != nil {
				return err
			}
		}
	}
	return nil
}

// replaceWithNumber copies the row up to token, and then writes the decimal as a number instead of
// token. token must be a subslice of w.rest. encoded is the decimal's base64 string.
func (w *decimalWriter) replaceWithNumber(token, encoded []byte, scale int64) error {
	if scale < -maxScale || scale > maxScale {
		return errScale
	}
	if err := w.decode(encoded); err != nil {
		return err
	}
	before, after := splitAround(w.rest, token)
	w.out, w.rest = append(w.out, before...), after
	if w.negative {
		w.out = append(w.out, '-')
	}
	w.out = appendScaled(w.out, w.digits, int(scale))
	return nil
}

// appendScaled appends the number digits × 10^-scale. It keeps trailing zeros, as the database
// does.
func appendScaled(dst, digits []byte, scale int) []byte {
	const zeros = "0000000000000000000000000000000000000000"
	switch whole := len(digits) - scale; {
	case scale <= 0 && string(digits) == "0":
		return append(dst, '0')
	case -scale > maxPadding || -whole > maxPadding:
		return strconv.AppendInt(append(append(dst, digits...), 'E'), int64(-scale), 10)
	case scale <= 0:
		return append(append(dst, digits...), zeros[:-scale]...)
	case whole > 0:
		return append(append(append(dst, digits[:whole]...), '.'), digits[whole:]...)
	default:
		return append(append(append(dst, "0."...), zeros[:-whole]...), digits...)
	}
}

// unscaledDecoder decodes a decimal's unscaled value: 5990 for 59.90. The result is in negative and
// digits. The other fields are buffers that each call reuses.
type unscaledDecoder struct {
	negative bool
	digits   []byte

	text, raw             []byte
	magnitude, nineDigits big.Int
}

var (
	bigOne     = big.NewInt(1)
	bigBillion = big.NewInt(1e9)
)

// decode reads a string token that holds a big-endian two's complement integer in base64.
func (u *unscaledDecoder) decode(token []byte) (err error) {
	if jsonscan.KindOf(token) != jsonscan.String {
		return errNotBase64
	}
	u.text = u.text[:0]
	u.raw, err = base64.StdEncoding.AppendDecode(u.raw[:0], jsonscan.Text(token, &u.text))
	switch {
	case err != nil || len(u.raw) == 0:
		return errNotBase64
	case len(u.raw) > maxDecimalBytes:
		return errDecimalSize
	}
	if u.negative = u.raw[0] >= 0x80; u.negative {
		for i := range u.raw {
			u.raw[i] ^= 0xFF
		}
	}
	if u.magnitude.SetBytes(u.raw); u.negative {
		u.magnitude.Add(&u.magnitude, bigOne)
	}
	u.printMagnitude()
	return nil
}

// printMagnitude writes u.magnitude to u.digits in base 10. It avoids big.Int's Append, which
// allocates on every call.
func (u *unscaledDecoder) printMagnitude() {
	u.digits = u.digits[:0]
	for !u.magnitude.IsUint64() {
		u.magnitude.QuoRem(&u.magnitude, bigBillion, &u.nineDigits)
		for i, n := 0, u.nineDigits.Uint64(); i < 9; i, n = i+1, n/10 {
			u.digits = append(u.digits, '0'+byte(n%10))
		}
	}
	for n := u.magnitude.Uint64(); n > 0 || len(u.digits) == 0; n /= 10 {
		u.digits = append(u.digits, '0'+byte(n%10))
	}
	slices.Reverse(u.digits)
}
