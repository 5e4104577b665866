package config

import (
	"cmp"
	"net"
	"slices"
	"strings"
)

// The values of kafka.sasl.mechanism.
const (
	Plain       = "plain"
	ScramSHA256 = "scram-sha-256"
	ScramSHA512 = "scram-sha-512"
)

// Nothing slows a caller who guesses, so the token has to be long.
const minTokenLength = 16

func (c *Config) checkSASL() error {
	mechanisms := []string{Plain, ScramSHA256, ScramSHA512}
	switch s := c.Kafka.Sasl; {
	case s == nil:
	case !slices.Contains(mechanisms, s.Mechanism):
		return c.Errorf("kafka.sasl.mechanism", "expected one of %s", strings.Join(mechanisms, ", "))
	case s.Username == "":
		return c.Errorf("kafka.sasl.username", "is required")
	case s.Password == "":
		return c.Errorf("kafka.sasl.password", "is required")
	}
	return nil
}

// Authenticates says whether the services ask their callers for credentials.
func (c *Config) Authenticates() bool { return c.Services.Token != "" || c.Services.MutualTls }

func (c *Config) checkAccess() error {
	s := c.Services
	_, tokenGiven := c.lines["services.token"] // An empty variable must not turn authentication off.
	switch {
	case tokenGiven && (len(s.Token) < minTokenLength || strings.ContainsFunc(s.Token, func(r rune) bool { return r <= ' ' || r > '~' })):
		return c.Errorf("services.token", "expected at least %d ASCII characters and no space or line break; to make one, run: openssl rand -hex 32", minTokenLength)
	case s.MutualTls && s.Tls.GetCaFile() == "":
		// With the system's roots, anyone who has a public certificate would get in.
		return c.Errorf("services.mutual_tls", "needs services.tls.ca_file, the authority that signs the callers' certificates")
	case s.MutualTls && s.Tls.CertFile == "":
		return c.Errorf("services.mutual_tls", "needs services.tls.cert_file and key_file")
	}
	for _, name := range ServiceNames {
		service, path := c.Service(name), "services."+name
		err := c.CheckListener(path+".listen", service.Listen)
		if service.Http != "" {
			err = cmp.Or(err, c.CheckListener(path+".http", service.Http))
		}
		for _, address := range c.Addresses(name) {
			err = cmp.Or(err, c.checkCleartextToken(path+".address", address))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckListener refuses to open an address to other machines by oversight. path names the setting or flag that gave it.
func (c *Config) CheckListener(path, address string) error {
	if !isLoopback(address) && !c.Authenticates() && !c.Services.AllowUnauthenticated {
		return c.Errorf(path, "other machines can reach %s, and callers need no credentials; "+
			"set services.token or services.mutual_tls, or services.allow_unauthenticated: true if that is wanted", address)
	}
	return c.checkCleartextToken(path, address)
}

func (c *Config) checkCleartextToken(path, address string) error {
	if s := c.Services; !isLoopback(address) && s.Token != "" && s.Tls == nil && !s.AllowCleartextToken {
		return c.Errorf(path, "the token would travel to %s in clear text; "+
			"set services.tls, or services.allow_cleartext_token: true on a network that you trust", address)
	}
	return nil
}

// isLoopback looks no name up, since the answer could change after the check.
func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
