package e2e

import (
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// securedRedis is a Redis with a second port, addr, which requires TLS and a client
// certificate. The test's own client uses the first port.
type securedRedis struct {
	*testbed.Env
	t      *testing.T
	server *testbed.Server
	addr   string
}

func startSecuredRedis(t *testing.T, certs *testbed.Certificates) securedRedis {
	r := securedRedis{t: t, addr: testbed.FreeAddr(t)}
	r.server = testbed.StartRedis(t, "--tls-port", portOf(r.addr), "--tls-cert-file", certs.Cert, "--tls-key-file", certs.Key, "--tls-ca-cert-file", certs.CA)
	r.Env = testbed.Connect(t, testbed.SharedKafka(t), r.server.URL())
	r.setUser(documentedRedisRules(t, "shunt")...)
	return r
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func documentedRedisRules(t *testing.T, user string) []string {
	return strings.Fields(strings.Replace(matchSecurityDoc(t, "ACL SETUSER "+user+" ([^`]+)")[0][1], "PASSWORD", rightSecret, 1))
}

func (r securedRedis) setUser(rules ...string) {
	if err := r.Redis.ACLSetUser(r.t.Context(), "shunt", rules...).Err(); err != nil {
		r.t.Fatal(err)
	}
}

func redisLogin(url, tls string) string {
	return fmt.Sprintf("redis: {url: %q, tls: %s, username: shunt, password: %q}", url, tls, rightSecret)
}

func TestSecuredRedisDeliversOnlyWithTheRightLoginAndACLs(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	certs := testbed.NewCertificates(t, "127.0.0.1")
	tls := certs.Settings()
	run := func(name string, test func(*testing.T, securedRedis)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, startSecuredRedis(t, certs))
		})
	}

	run("the documented user is refused nothing", func(t *testing.T, r securedRedis) {
		address := url.URL{Scheme: "rediss", User: url.UserPassword("shunt", rightSecret), Host: r.addr}
		p := newOneRecordPipeline(t, r.Env, fmt.Sprintf("redis: {url: %q, tls: %s}", address.String(), tls)).start()
		p.expectDelivered()
		set := "FACT:" + r.Name
		for _, command := range []string{
			"offsets history", "tables add " + set + " item", "tables list " + set, "tables remove " + set + " item",
			"pause", "offsets seek --to latest --yes", "resume",
		} {
			expectOutput(t, p.RunShunt(strings.Fields(command)...), 0, "")
		}
		for _, refusal := range r.Redis.ACLLog(t.Context(), 100).Val() {
			t.Errorf("Redis refused the %s %s", refusal.Reason, refusal.Object)
		}
	})
	for name, c := range map[string]struct{ rules, cause string }{
		"password":  {"resetpass >" + wrongSecret, "WRONGPASS"},
		"command":   {"-evalsha", "NOPERM"},
		"write":     {"-mset", "'mset' command"},
		"table set": {"resetkeys ~shunt:* ~offsets:* ~DIM:*", "NOPERM"},
		"row's key": {"resetkeys ~shunt:* ~offsets:* ~FACT:*", "one of the keys"},
	} {
		run("a refused "+name+" is retried", func(t *testing.T, r securedRedis) {
			r.setUser(strings.Fields(c.rules)...)
			p := newOneRecordPipeline(t, r.Env, redisLogin("rediss://"+r.addr, tls)).start()
			p.expectHeld(c.cause)
			r.setUser(documentedRedisRules(t, "shunt")...)
			p.expectDelivered()
		})
	}
	for name, c := range map[string]struct{ scheme, tls, cause string }{
		"no TLS":                {"redis", "false", "TLS"},
		"unknown authority":     {"rediss", "false", "certificate signed by unknown authority"},
		"no client certificate": {"rediss", fmt.Sprintf("{ca_file: %q}", certs.CA), "certificate"},
	} {
		run(name+" holds the flow", func(t *testing.T, r securedRedis) {
			newOneRecordPipeline(t, r.Env, redisLogin(c.scheme+"://"+r.addr, c.tls)).start().expectHeld(c.cause)
		})
	}
	t.Run("a Redis that quotes the password back is not repeated", func(t *testing.T) {
		t.Parallel()
		server := testbed.StartRedis(t, "--rename-command", "HELLO", "", "--rename-command", "AUTH", "")
		env := testbed.Connect(t, testbed.SharedKafka(t), server.URL())
		newOneRecordPipeline(t, env, redisLogin(server.URL(), "false")).start().expectHeld("unknown command 'auth'")
	})
	run("Sentinel has a login of its own", func(t *testing.T, r securedRedis) {
		addr := testbed.FreeAddr(t)
		testbed.StartSentinel(t, &testbed.Server{Addr: r.addr}, "tls-port "+portOf(addr), "tls-replication yes",
			fmt.Sprintf("tls-cert-file %q\ntls-key-file %q\ntls-ca-cert-file %q", certs.Cert, certs.Key, certs.CA),
			"user watcher "+strings.Join(documentedRedisRules(t, "watcher"), " "))
		through := func(password string) string {
			address := url.URL{Scheme: "rediss", User: url.UserPassword("watcher", password), Host: addr, RawQuery: "master_name=shunt"}
			return address.String()
		}
		p := newOneRecordPipeline(t, r.Env, redisLogin("${REDIS_URL}", tls))
		p.start("REDIS_URL=" + through(wrongSecret)).expectHeld("WRONGPASS")
		p.process.Stop()
		p.start("REDIS_URL=" + through(rightSecret)).expectDelivered()
	})
}
