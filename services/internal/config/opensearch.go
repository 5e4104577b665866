package config

import (
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// What LegalIndex and LegalDocumentID accept, in words. OpenSearch and Elasticsearch share these limits.
const (
	LegalIndexRule      = `an index's name must be 1 to 255 bytes of lower case, start with none of - _ + . and hold no space and none of \ / * ? " < > | , # :`
	LegalDocumentIDRule = "a document's id must be 1 to 512 bytes of UTF-8"
)

// LegalDocumentID says whether the server takes an id. For one that it doesn't, it refuses the whole request.
func LegalDocumentID(id []byte) bool { return len(id) > 0 && len(id) <= 512 && utf8.Valid(id) }

// LegalIndex says whether a name stands for one ordinary index: not for a
// pattern, date arithmetic, another cluster's index or one of the server's own.
func LegalIndex(name string) bool {
	return name != "" && len(name) <= 255 && utf8.ValidString(name) && name == strings.ToLower(name) &&
		!strings.ContainsAny(name[:1], "-_+.") && !strings.ContainsAny(name, ` \/*?"<>|,#:`) && !strings.ContainsFunc(name, unicode.IsControl)
}

func (c *Config) checkOpenSearch() error {
	o := c.Opensearch
	if o == nil {
		return nil
	}
	// The parser's error would quote the URL, and perhaps a password in it.
	switch u, err := url.Parse(o.Url); {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.RawQuery != "" || u.Fragment != "":
		return c.Errorf("opensearch.url", "expected http://host:port or https://host:port")
	case u.User != nil:
		return c.Errorf("opensearch.url", "must hold no credentials; use opensearch.username and opensearch.password")
	case o.Tls != nil && u.Scheme != "https":
		return c.Errorf("opensearch.tls", "has no effect unless opensearch.url starts with https://")
	case o.ApiKey != "" && o.Username+o.Password != "":
		return c.Errorf("opensearch.api_key", "excludes username and password")
	case strings.ContainsFunc(o.ApiKey, func(r rune) bool { return r <= ' ' || r > '~' }):
		return c.Errorf("opensearch.api_key", "expected the key in its encoded form, without spaces or line breaks")
	case (o.Username == "") != (o.Password == ""):
		return c.Errorf("opensearch", "expected both username and password, or neither")
	}
	return nil
}
