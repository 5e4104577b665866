package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// The test only parses these files. Nothing listens on their addresses or dials them.
func TestNothingIsExposedByOversight(t *testing.T) {
	const token, mutual = "token: hush-0123456789ab", "mutual_tls: true, tls: {ca_file: a, cert_file: b, key_file: c}"
	t.Setenv("EMPTY", "")
	for text, want := range map[string]string{
		`services: {router: {listen: "127.0.0.2:1", http: "[::1]:2"}, ingest: {listen: "localhost:3"}}`: "",

		`services: {router: {listen: "0.0.0.0:1"}}`:                                    "services.router.listen: other machines can reach",
		`services: {router: {listen: ":1"}}`:                                           "other machines can reach",
		`services: {router: {listen: "localhost.test:1"}}`:                             "other machines can reach",
		`services: {publisher: {http: "[::]:1"}}`:                                      "services.publisher.http: other machines can reach",
		`services: {router: {listen: ":1"}, tls: {cert_file: b, key_file: c}}`:         "other machines can reach",
		`services: {router: {listen: ":1"}, allow_cleartext_token: true}`:              "other machines can reach",
		`services: {router: {listen: ":1"}, allow_unauthenticated: true}`:              "",
		`services: {router: {listen: ":1"}, ` + mutual + `}`:                           "",
		`services: {router: {listen: ":1"}, ` + token + `}`:                            "in clear text",
		`services: {router: {address: "127.0.0.1:1,a.test:1"}, ` + token + `}`:         "services.router.address: the token would travel to a.test:1",
		`services: {router: {listen: ":1"}, tls: false, ` + token + `}`:                "in clear text",
		`services: {router: {listen: ":1"}, tls: true, ` + token + `}`:                 "",
		`services: {router: {http: ":1"}, allow_cleartext_token: true, ` + token + `}`: "",

		`services: {token: "${EMPTY}"}`:                                    "services.token: expected at least 16",
		`services: {token: hush}`:                                          "services.token: expected at least 16",
		`services: {token: "hush-0123456789ab\n"}`:                         "no space or line break",
		`services: {mutual_tls: true, tls: {cert_file: b, key_file: c}}`:   "needs services.tls.ca_file",
		`kafka: {tls: hush}`:                                               "kafka.tls: expected true, false or a mapping",
		`kafka: {sasl: {mechanism: hush, username: a, password: hush}}`:    "kafka.sasl.mechanism: expected one of",
		`kafka: {sasl: {mechanism: PLAIN, username: a}}`:                   "kafka.sasl.password: is required",
		`kafka: {sasl: {mechanism: plain, username: a, password: x,hush}}`: "unknown setting",
		`kafka: {sasl: {mechanism: plain, username: a, password:hush}}`:    "unknown setting",
		`redis: {password: *hush}`:                                         "needs quotes",
		`redis: {url: "redis://a:hush@a.test", password: hush}`:            "keep one of them",
		`redis: {url: "redis://a.test", username: a}`:                      "redis.password: is required",
		`redis: {url: "redis://hush:12#hush@a.test"}`:                      "percent-encoded",
		`redis: {url: "redis://:hush/hush@a.test"}`:                        "percent-encoded",
		`redis: {url: "rediss://a.test?skip_verify=true"}`:                 "always checked",
	} {
		_, err := config.Parse("test.yaml", []byte("pipeline: p\n"+text))
		if said := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(said, want) || strings.Contains(said, "hush") {
			t.Errorf("%s\ngot %v, want %q and no secret", text, err, want)
		}
	}
}
