package shape

import "github.com/shunt-cdc/shunt/services/internal/jsonscan"

// ValueAt returns the value that a path of member names leads to in a JSON token. It returns nil if the value is absent.
func ValueAt(token []byte, path []string) []byte {
	for _, name := range path {
		token = jsonscan.Lookup(token, name)
	}
	return token
}

// AppendMemberName starts a member of the unfinished JSON object at the end of dst.
func AppendMemberName(dst, quotedName []byte) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	return append(append(dst, quotedName...), ':')
}
