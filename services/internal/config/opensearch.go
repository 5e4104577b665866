package config

import (
	"net/url"
	"strings"
)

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
