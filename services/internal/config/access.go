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

// The services do not limit the rate of failed calls, so the token must be too long to guess.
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

// checkAccess checks the settings that decide who can call the services.
func (c *Config) checkAccess() error {
	s := c.Services
	// A token that is in the file but empty is an error. Otherwise an empty environment variable
	// would turn authentication off.
	_, tokenGiven := c.lines["services.token"]
	switch {
	case tokenGiven && (len(s.Token) < minTokenLength || strings.ContainsFunc(s.Token, func(r rune) bool { return r <= ' ' || r > '~' })):
		return c.Errorf("services.token", "expected at least %d ASCII characters and no space or line break; to make one, run: openssl rand -hex 32", minTokenLength)
	case s.MutualTls && s.Tls.GetCaFile() == "":
		// Without ca_file the system's root certificates would be used, and any caller with a
		// publicly signed certificate would be accepted.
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

// CheckListener refuses a listen address that other machines can reach, if callers would need no
// credentials or the token would be sent unencrypted. The pipeline file can allow each case
// explicitly. path names the setting or flag that the address came from.
func (c *Config) CheckListener(path, address string) error {
	if !isLoopback(address) && !c.Authenticates() && !c.Services.AllowUnauthenticated {
		return c.Errorf(path, "other machines can reach %s, and callers need no credentials; "+
			"set services.token or services.mutual_tls, or services.allow_unauthenticated: true if that is wanted", address)
	}
	return c.checkCleartextToken(path, address)
}

// checkCleartextToken refuses an address if the token would cross the network to it without TLS,
// unless the pipeline file allows that.
func (c *Config) checkCleartextToken(path, address string) error {
	if s := c.Services; !isLoopback(address) && s.Token != "" && s.Tls == nil && !s.AllowCleartextToken {
		return c.Errorf(path, "the token would travel to %s in clear text; "+
			"set services.tls, or services.allow_cleartext_token: true on a network that you trust", address)
	}
	return nil
}

// isLoopback reports whether an address has the host localhost or a loopback IP address. It does
// not resolve names, because the DNS response could change after the check.
func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
