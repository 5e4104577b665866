package rpc_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestHTTPHasTheSameAccessRules(t *testing.T) {
	certs := testbed.NewCertificates(t, "127.0.0.1")
	withToken, mutual := "token: "+token, "mutual_tls: true, tls: "+certs.Settings()
	anonymous := &tls.Config{RootCAs: certs.Client.RootCAs}
	basic := "Authorization=Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+token))

	for name, c := range map[string]struct {
		services, request, headers string
		tls                        *tls.Config
		want                       int
	}{
		"open":                  {"", "GET /metrics", "", nil, 200},
		"localhost":             {"", "GET /metrics", "Host=LocalHost:1", nil, 200},
		"IPv6":                  {"", "GET /metrics", "Host=[::1]:1", nil, 200},
		"rebound name":          {"", "GET /", "Host=other.test;Sec-Fetch-Site=same-origin", nil, 403},
		"listed name":           {"http_hosts: [Shunt.test]", "GET /", "Host=shunt.test:80", nil, 200},
		"any name with a token": {withToken, "GET /", "Host=other.test;" + basic, nil, 200},
		"own page":              {"", "POST /seek", "Host=localhost:1;Origin=http://localhost:1", nil, 200},
		"other origin":          {"", "POST /seek", "Host=localhost:1;Origin=http://localhost:2", nil, 403},
		"other site's GET":      {withToken, "GET /tap", "Sec-Fetch-Site=cross-site;" + basic, nil, 403},
		"link to the page":      {"", "GET /", "Sec-Fetch-Site=cross-site;Sec-Fetch-Dest=document", nil, 200},
		"other site's form":     {"", "POST /", "Sec-Fetch-Site=cross-site;Sec-Fetch-Dest=document", nil, 403},
		"bearer":                {withToken, "GET /metrics", "Authorization=bearer " + token, nil, 200},
		"wrong token":           {withToken, "GET /metrics", "Authorization=Bearer x" + token, nil, 401},
		"no token":              {withToken, "GET /metrics", "", nil, 401},
		"probe":                 {withToken, "GET /healthz", "", nil, 200},
		"past the probe":        {withToken, "GET /healthz/../metrics", "", nil, 401},
		"certificate":           {mutual, "GET /metrics", "", certs.Client, 200},
		"no certificate":        {mutual, "GET /metrics", "", anonymous, 401},
		"probe over TLS":        {mutual, "GET /readyz", "", anonymous, 200},
		"no TLS":                {mutual, "GET /readyz", "", nil, 400},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := settings(t, "127.0.0.1:0", c.services)
			listener, err := rpc.ListenHTTP(cfg, "--listen", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			inBackground(t, func(ctx context.Context) error {
				return rpc.ServeHTTP(ctx, cfg, listener, quiet, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			})
			method, path, _ := strings.Cut(c.request, " ")
			req, _ := http.NewRequestWithContext(t.Context(), method, "http://"+listener.Addr().String()+path, nil)
			if c.tls != nil {
				req.URL.Scheme = "https"
			}
			for header := range strings.SplitSeq(c.headers, ";") {
				if name, value, found := strings.Cut(header, "="); found {
					req.Header.Set(name, value)
				}
			}
			req.Host = req.Header.Get("Host")
			resp, err := (&http.Transport{TLSClientConfig: c.tls}).RoundTrip(req)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			if resp.StatusCode != c.want {
				t.Errorf("got %s, want %d", resp.Status, c.want)
			}
		})
	}
}
