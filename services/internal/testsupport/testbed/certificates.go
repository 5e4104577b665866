package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Certificates are the PEM files of a new certificate authority, and of one certificate that
// the authority signed. Both servers and clients can use that certificate.
type Certificates struct {
	CA, Cert, Key string
	// Both holds the key and then the certificate, as Kafka's key store does.
	Both string
	// Client trusts the authority and presents the certificate.
	Client *tls.Config
}

// NewCertificates makes certificates for a host name or an IP address.
func NewCertificates(t testing.TB, host string) *Certificates {
	t.Helper()
	authority, authorityKey := sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil, nil)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "shunt"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, key := sign(t, template, authority, authorityKey)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	dir := t.TempDir()
	write := func(name string, blocks ...*pem.Block) string {
		var text []byte
		for _, block := range blocks {
			text = append(text, pem.EncodeToMemory(block)...)
		}
		check(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		return filepath.Join(dir, name)
	}
	certBlock, keyBlock := &pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}, &pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}
	roots := x509.NewCertPool()
	roots.AddCert(authority)
	return &Certificates{
		CA:   write("ca.pem", &pem.Block{Type: "CERTIFICATE", Bytes: authority.Raw}),
		Cert: write("cert.pem", certBlock), Key: write("key.pem", keyBlock), Both: write("both.pem", keyBlock, certBlock),
		Client: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}}},
	}
}

// Settings returns a value for a pipeline file's tls setting that names the files CA, Cert and Key.
func (c *Certificates) Settings() string {
	return fmt.Sprintf("{ca_file: %q, cert_file: %q, key_file: %q}", c.CA, c.Cert, c.Key)
}

// sign returns a certificate with a new key. Without a parent, the certificate is self-signed.
func sign(t testing.TB, template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	return certificate, key
}
