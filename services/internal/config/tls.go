package config

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
)

// TLS builds a TLS configuration, and reads the certificate files that settings names. Nil settings
// give the defaults. path is the path of the settings, for error messages.
func (c *Config) TLS(path string, settings *pipelinev1.TLS) (*tls.Config, error) {
	conf := &tls.Config{ServerName: settings.GetServerName(), MinVersion: tls.VersionTLS12}
	if file := settings.GetCaFile(); file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, c.Errorf(path+".ca_file", "%v", err)
		}
		if conf.RootCAs = x509.NewCertPool(); !conf.RootCAs.AppendCertsFromPEM(pem) {
			return nil, c.Errorf(path+".ca_file", "expected PEM certificates in %s", file)
		}
	}
	if settings.GetCertFile() != "" || settings.GetKeyFile() != "" {
		pair, err := tls.LoadX509KeyPair(settings.GetCertFile(), settings.GetKeyFile())
		if err != nil {
			return nil, c.Errorf(path+".cert_file", "expected cert_file and key_file to be a PEM certificate and its key: %v", err)
		}
		conf.Certificates = []tls.Certificate{pair}
	}
	return conf, nil
}
