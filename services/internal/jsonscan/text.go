package jsonscan

import (
	"bytes"
	"unicode/utf16"
	"unicode/utf8"
)

// Text returns the unescaped text of a string token. It returns any other token unchanged, so 1 and
// "1" give the same text. If the token has no escapes, the result is a subslice of the token.
// Otherwise the result is appended to *scratch, and is valid until the caller truncates *scratch.
func Text(token []byte, scratch *[]byte) []byte {
	if KindOf(token) != String {
		return token
	}
	if body := stripQuotes(token); !hasEscape(body) {
		return body
	}
	start := len(*scratch)
	*scratch = AppendText(*scratch, token)
	return (*scratch)[start:len(*scratch):len(*scratch)]
}

// AppendText appends what [Text] returns. Half a surrogate pair becomes U+FFFD.
func AppendText(dst, token []byte) []byte {
	if KindOf(token) != String {
		return append(dst, token...)
	}
	for body := stripQuotes(token); ; {
		i := bytes.IndexByte(body, '\\')
		if i < 0 {
			return append(dst, body...)
		}
		r, size := runeAt(body, i)
		dst = utf8.AppendRune(append(dst, body[:i]...), r)
		body = body[i+size:]
	}
}

// Equal reports whether token is a string whose unescaped text equals text.
func Equal[S string | []byte](token []byte, text S) bool {
	if len(token) < len(text)+2 || token[0] != '"' { // Unescaping never makes a string longer.
		return false
	}
	body, n := stripQuotes(token), 0
	for i := 0; i < len(body); {
		if body[i] != '\\' {
			if n == len(text) || body[i] != text[n] {
				return false
			}
			i, n = i+1, n+1
			continue
		}
		r, size := runeAt(body, i)
		var buf [utf8.UTFMax]byte
		for _, c := range utf8.AppendRune(buf[:0], r) {
			if n == len(text) || c != text[n] {
				return false
			}
			n++
		}
		i += size
	}
	return n == len(text)
}

// AppendQuoted appends text as a string token. A byte that is not UTF-8 becomes U+FFFD.
func AppendQuoted[S string | []byte](dst []byte, text S) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for i := 0; i < len(text); i++ {
		start := i
		for i < len(text) && text[i] >= ' ' && text[i] < utf8.RuneSelf && text[i] != '"' && text[i] != '\\' {
			i++
		}
		if dst = append(dst, text[start:i]...); i == len(text) {
			break
		}
		switch c := text[i]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, '\\', 'n')
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xF])
		default:
			r, size := utf8.DecodeRuneInString(string(text[i:min(i+utf8.UTFMax, len(text))]))
			dst = utf8.AppendRune(dst, r)
			i += size - 1
		}
	}
	return append(dst, '"')
}

// stripQuotes takes the quotes off a string token.
func stripQuotes(token []byte) []byte {
	end := max(len(token)-1, 1)
	return token[1:end:end]
}

func hasEscape(body []byte) bool { return bytes.IndexByte(body, '\\') >= 0 }

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// escapeAt decodes the escape whose backslash is at offset i. r is -1 if the escape is malformed.
func escapeAt(b []byte, i int) (r rune, size int) {
	if c := shortEscapes[byteAt(b, i+1)]; c != 0 {
		return rune(c), 2
	}
	if byteAt(b, i+1) != 'u' {
		return -1, 1
	}
	for j := i + 2; j < i+6; j++ {
		switch c := byteAt(b, j); {
		case c-'0' < 10:
			r = r<<4 | rune(c-'0')
		case (c|0x20)-'a' < 6:
			r = r<<4 | rune((c|0x20)-'a'+10)
		default:
			return -1, 1
		}
	}
	return r, 6
}

// runeAt is like escapeAt, and also joins the two escapes of a surrogate pair into one rune.
func runeAt(b []byte, i int) (r rune, size int) {
	r, size = escapeAt(b, i)
	if utf16.IsSurrogate(r) && byteAt(b, i+size) == '\\' {
		low, more := escapeAt(b, i+size)
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			return pair, size + more
		}
	}
	return r, size
}
