package shape

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
)

// Editor copies JSON and applies masks and drops. What it does not edit keeps its bytes. The zero value is ready.
type Editor struct {
	// appliedMasks lists the masks that have found their member. The Shaper empties it for each output.
	appliedMasks []*mask
	// editCount counts the masked and dropped values. It shows whether a part of the JSON was changed.
	editCount int
	// quotingDepth is the number of strings that enclose the JSON which is being edited.
	quotingDepth int
	// unreadable is set if an edit could not be applied inside a string. See takeFailure.
	unreadable *failure.Failure

	// Reused buffers.
	hashes       map[*mask]hash.Hash
	text, masked []byte
}

// AppendMasked appends a JSON token with the masks applied. After a failure the result must not be used.
func (e *Editor) AppendMasked(dst, token []byte, masks *EditTree) ([]byte, *failure.Failure) {
	dst = e.appendEdited(dst, token, masks, nil)
	return dst, e.takeFailure()
}

// appendEdited appends a token with its edits. The edits for an array apply to each
// element of the array. The caller must call takeFailure before it uses the result.
func (e *Editor) appendEdited(dst, token []byte, masks, drops *EditTree) []byte {
	switch kind := jsonscan.KindOf(token); {
	case masks.editsWholeValue():
		return e.appendMaskedValue(dst, token, masks.mask)
	case masks == nil && drops == nil || kind < jsonscan.String:
		return append(dst, token...)
	case kind == jsonscan.String:
		return e.appendEditedString(dst, token, masks, drops)
	case kind == jsonscan.Object:
		return append(e.appendMembers(append(dst, '{'), token, nil, masks, drops, nil), '}')
	}
	dst = append(dst, '[')
	for element := range jsonscan.Elements(token) {
		if dst[len(dst)-1] != '[' {
			dst = append(dst, ',')
		}
		dst = e.appendEdited(dst, element, masks, drops)
	}
	return append(dst, ']')
}

// appendMembers appends the edited members of an object. If a name is repeated, every occurrence is edited.
//
// The members named in unavailable hold the source's placeholder, and are not masked.
// The placeholder is no secret, and a masked placeholder would look like a real value.
func (e *Editor) appendMembers(dst, object []byte, index *jsonscan.Index, masks, drops *EditTree, unavailable []string) []byte {
	for quotedName, value := range index.Members(object) {
		e.text = e.text[:0]
		name := jsonscan.Text(quotedName, &e.text)
		memberMasks, memberDrops := masks.Child(name), drops.Child(name)
		switch {
		case memberDrops.editsWholeValue():
			e.editCount++
		case slices.ContainsFunc(unavailable, func(column string) bool { return column == string(name) }):
			dst = append(AppendMemberName(dst, quotedName), value...)
		default:
			dst = e.appendEdited(AppendMemberName(dst, quotedName), value, memberMasks, memberDrops)
		}
	}
	return dst
}

// appendMaskedValue masks the text of a value, so 1 and "1" give the same result. Null stays null.
func (e *Editor) appendMaskedValue(dst, token []byte, m *mask) []byte {
	if e.editCount++; !slices.Contains(e.appliedMasks, m) {
		e.appliedMasks = append(e.appliedMasks, m)
	}
	if jsonscan.KindOf(token) == jsonscan.Null {
		return append(dst, token...)
	}
	e.text = jsonscan.AppendText(e.text[:0], token)
	if m.KeepLast != nil {
		e.masked = appendStarred(e.masked[:0], e.text, int(*m.KeepLast))
		return jsonscan.AppendQuoted(dst, e.masked)
	}
	h := e.hashOf(m)
	h.Write(e.text)
	e.masked = h.Sum(e.masked[:0])
	return append(hex.AppendEncode(append(dst, '"'), e.masked), '"')
}

// hashOf returns the mask's HMAC, reset.
func (e *Editor) hashOf(m *mask) hash.Hash {
	if e.hashes == nil {
		e.hashes = map[*mask]hash.Hash{}
	}
	if e.hashes[m] == nil {
		e.hashes[m] = hmac.New(sha256.New, []byte(m.HashKey))
	}
	e.hashes[m].Reset()
	return e.hashes[m]
}

// appendStarred replaces each character of text by a star, except the last keep characters.
// If the text has no more than keep characters, all of them are replaced.
func appendStarred(dst, text []byte, keep int) []byte {
	hidden, shown := 0, len(text)
	for _, c := range text { // The text is valid UTF-8.
		if utf8.RuneStart(c) {
			hidden++
		}
	}
	if hidden > keep {
		for hidden -= keep; keep > 0; keep-- {
			_, size := utf8.DecodeLastRune(text[:shown])
			shown -= size
		}
	}
	for ; hidden > 0; hidden -= len(stars) {
		dst = append(dst, stars[:min(hidden, len(stars))]...)
	}
	return append(dst, text[shown:]...)
}

var stars = strings.Repeat("*", 256)
