package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// securedKafka is a broker that requires TLS, a client certificate, a SASL login and ACLs.
type securedKafka struct {
	certs   *testbed.Certificates
	brokers []string
	redis   string
}

func startSecuredKafka(t *testing.T) securedKafka {
	certs := testbed.NewCertificates(t, "127.0.0.1")
	const client, modules = "listener.name.client.", "org.apache.kafka.common.security."
	cluster := testbed.StartKafka(t, testbed.KafkaOptions{Properties: []string{
		"listener.security.protocol.map=CLIENT:SASL_SSL,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + certs.Both,
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + certs.CA,
		client + "ssl.client.auth=required",
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		fmt.Sprintf("%splain.sasl.jaas.config=%splain.PlainLoginModule required user_admin=%q;", client, modules, rightSecret),
		client + "scram-sha-256.sasl.jaas.config=" + modules + "scram.ScramLoginModule required;",
		client + "scram-sha-512.sasl.jaas.config=" + modules + "scram.ScramLoginModule required;",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:admin;User:ANONYMOUS", // The broker itself is anonymous, on listeners of its own.
	}})
	return securedKafka{certs, cluster.Brokers, testbed.StartRedis(t).URL()}
}

func (k securedKafka) connect(t *testing.T) *testbed.Env {
	return testbed.Connect(t, k.brokers, k.redis, kgo.DialTLSConfig(k.certs.Client), kgo.SASL(plain.Auth{User: "admin", Pass: rightSecret}.AsMechanism()))
}

func kafkaLogin(tls, mechanism, user, password string) string {
	return fmt.Sprintf("kafka: {tls: %s, sasl: {mechanism: %s, username: %q, password: %q}}", tls, mechanism, user, password)
}

// setKafkaPassword sets the password of the SCRAM user whose name is env.Name.
func setKafkaPassword(t *testing.T, env *testbed.Env, mechanism kadm.ScramMechanism, password string) {
	altered, err := env.Admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: env.Name, Mechanism: mechanism, Iterations: 4096, Password: password}})
	if err = errors.Join(err, altered.Error()); err != nil {
		t.Fatal(err)
	}
}

type kafkaACL struct{ resource, pattern, name, operation string }

func documentedKafkaACLs(t *testing.T) (acls []kafkaACL) {
	for _, row := range matchSecurityDoc(t, "\\| (\\S+) \\| (literal|prefixed) \\| `(.+)` \\| (.+) \\|") {
		for operation := range strings.SplitSeq(row[4], ", ") {
			acls = append(acls, kafkaACL{row[1], row[2], row[3], operation})
		}
	}
	return acls
}

func grantKafka(t *testing.T, env *testbed.Env, acls ...kafkaACL) {
	names := strings.NewReplacer("shop", env.Name+"shunt", "ODS", env.Name+"ODS", "DWD_", env.Name+"DWD_")
	req := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		c := kmsg.CreateACLsRequestCreation{
			ResourceName: names.Replace(acl.name), Principal: "User:" + env.Name, Host: "*", PermissionType: kmsg.ACLPermissionTypeAllow,
		}
		if err := errors.Join(c.ResourceType.UnmarshalText([]byte(acl.resource)),
			c.ResourcePatternType.UnmarshalText([]byte(acl.pattern)), c.Operation.UnmarshalText([]byte(acl.operation))); err != nil {
			t.Fatal(err)
		}
		req.Creations = append(req.Creations, c)
	}
	resp, err := req.RequestWith(t.Context(), env.Kafka)
	if err != nil || slices.ContainsFunc(resp.Results, func(r kmsg.CreateACLsResponseResult) bool { return r.ErrorCode != 0 }) {
		t.Fatalf("creating ACLs: %v %+v", err, resp)
	}
}

func TestSecuredKafkaDeliversOnlyWithTheRightLoginAndACLs(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	k := startSecuredKafka(t)
	tls, acls := k.certs.Settings(), documentedKafkaACLs(t)
	run := func(name string, test func(*testing.T, *testbed.Env)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, k.connect(t))
		})
	}

	run("PLAIN delivers, trusting the system's roots", func(t *testing.T, env *testbed.Env) {
		tls := fmt.Sprintf("{cert_file: %q, key_file: %q}", k.certs.Cert, k.certs.Key)
		newOneRecordPipeline(t, env, kafkaLogin(tls, "PLAIN", "admin", rightSecret)).start("SSL_CERT_FILE=" + k.certs.CA).expectDelivered()
	})
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		run(mechanism.String()+" is retried until the password is right", func(t *testing.T, env *testbed.Env) {
			grantKafka(t, env, acls...)
			setKafkaPassword(t, env, mechanism, wrongSecret)
			p := newOneRecordPipeline(t, env, kafkaLogin(tls, mechanism.String(), env.Name, rightSecret)).start()
			p.expectHeld("SASL_AUTHENTICATION_FAILED")
			setKafkaPassword(t, env, mechanism, rightSecret)
			p.expectDelivered()
		})
	}
	for name, c := range map[string]struct{ settings, cause string }{
		"wrong password":        {kafkaLogin(tls, "plain", "admin", wrongSecret), "SASL_AUTHENTICATION_FAILED"},
		"no login":              {"kafka: {tls: " + tls + "}", "SASL"},
		"no TLS":                {kafkaLogin("false", "plain", "admin", rightSecret), "TLS"},
		"unknown authority":     {kafkaLogin("true", "plain", "admin", rightSecret), "certificate signed by unknown authority"},
		"no client certificate": {kafkaLogin(fmt.Sprintf("{ca_file: %q}", k.certs.CA), "plain", "admin", rightSecret), "certificate"},
	} {
		run(name+" holds the flow", func(t *testing.T, env *testbed.Env) {
			newOneRecordPipeline(t, env, c.settings).start().expectHeld(c.cause)
		})
	}
	for i, acl := range acls {
		run(fmt.Sprintf("the flow waits for %s on %s %s", acl.operation, acl.resource, acl.name), func(t *testing.T, env *testbed.Env) {
			setKafkaPassword(t, env, kadm.ScramSha256, rightSecret)
			grantKafka(t, env, slices.Concat(acls[:i], acls[i+1:])...)
			p := newOneRecordPipeline(t, env, kafkaLogin(tls, "scram-sha-256", env.Name, rightSecret)).start()
			p.expectHeld(strings.ToUpper(strings.ReplaceAll(acl.resource, "-", "_")) + "_AUTHORIZATION_FAILED")
			grantKafka(t, env, acl)
			p.expectDelivered()
		})
	}
}
