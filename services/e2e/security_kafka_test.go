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

// guardedKafka is a broker that wants TLS, a client certificate, a SASL login and ACLs.
type guardedKafka struct {
	certs   *testbed.Certificates
	brokers []string
	redis   string
}

func startGuardedKafka(t *testing.T) guardedKafka {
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
	return guardedKafka{certs, cluster.Brokers, testbed.StartRedis(t).URL()}
}

func (k guardedKafka) bed(t *testing.T) *testbed.Bed {
	return testbed.On(t, k.brokers, k.redis, kgo.DialTLSConfig(k.certs.Client), kgo.SASL(plain.Auth{User: "admin", Pass: rightSecret}.AsMechanism()))
}

func kafkaLogin(tls, mechanism, user, password string) string {
	return fmt.Sprintf("kafka: {tls: %s, sasl: {mechanism: %s, username: %q, password: %q}}", tls, mechanism, user, password)
}

// setKafkaPassword is for the SCRAM user named after the bed.
func setKafkaPassword(t *testing.T, bed *testbed.Bed, mechanism kadm.ScramMechanism, password string) {
	altered, err := bed.Admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: bed.Name, Mechanism: mechanism, Iterations: 4096, Password: password}})
	if err = errors.Join(err, altered.Error()); err != nil {
		t.Fatal(err)
	}
}

type kafkaACL struct{ resource, pattern, name, operation string }

func documentedKafkaACLs(t *testing.T) (acls []kafkaACL) {
	for _, row := range documented(t, "\\| (\\S+) \\| (literal|prefixed) \\| `(.+)` \\| (.+) \\|") {
		for operation := range strings.SplitSeq(row[4], ", ") {
			acls = append(acls, kafkaACL{row[1], row[2], row[3], operation})
		}
	}
	return acls
}

func grantKafka(t *testing.T, bed *testbed.Bed, acls ...kafkaACL) {
	names := strings.NewReplacer("shop", bed.Name+"shunt", "ODS", bed.Name+"ODS", "DWD_", bed.Name+"DWD_")
	req := kmsg.NewPtrCreateACLsRequest()
	for _, acl := range acls {
		c := kmsg.CreateACLsRequestCreation{
			ResourceName: names.Replace(acl.name), Principal: "User:" + bed.Name, Host: "*", PermissionType: kmsg.ACLPermissionTypeAllow,
		}
		if err := errors.Join(c.ResourceType.UnmarshalText([]byte(acl.resource)),
			c.ResourcePatternType.UnmarshalText([]byte(acl.pattern)), c.Operation.UnmarshalText([]byte(acl.operation))); err != nil {
			t.Fatal(err)
		}
		req.Creations = append(req.Creations, c)
	}
	resp, err := req.RequestWith(t.Context(), bed.Kafka)
	if err != nil || slices.ContainsFunc(resp.Results, func(r kmsg.CreateACLsResponseResult) bool { return r.ErrorCode != 0 }) {
		t.Fatalf("creating ACLs: %v %+v", err, resp)
	}
}

func TestGuardedKafka(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	k := startGuardedKafka(t)
	tls, acls := k.certs.Settings(), documentedKafkaACLs(t)
	run := func(name string, test func(*testing.T, *testbed.Bed)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, k.bed(t))
		})
	}

	run("PLAIN delivers, trusting the system's roots", func(t *testing.T, bed *testbed.Bed) {
		tls := fmt.Sprintf("{cert_file: %q, key_file: %q}", k.certs.Cert, k.certs.Key)
		newTrial(t, bed, kafkaLogin(tls, "PLAIN", "admin", rightSecret)).run("SSL_CERT_FILE=" + k.certs.CA).delivers()
	})
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		run(mechanism.String()+" is retried until the password is right", func(t *testing.T, bed *testbed.Bed) {
			grantKafka(t, bed, acls...)
			setKafkaPassword(t, bed, mechanism, wrongSecret)
			tr := newTrial(t, bed, kafkaLogin(tls, mechanism.String(), bed.Name, rightSecret)).run()
			tr.isHeld("SASL_AUTHENTICATION_FAILED")
			setKafkaPassword(t, bed, mechanism, rightSecret)
			tr.delivers()
		})
	}
	for name, c := range map[string]struct{ settings, cause string }{
		"wrong password":        {kafkaLogin(tls, "plain", "admin", wrongSecret), "SASL_AUTHENTICATION_FAILED"},
		"no login":              {"kafka: {tls: " + tls + "}", "SASL"},
		"no TLS":                {kafkaLogin("false", "plain", "admin", rightSecret), "TLS"},
		"unknown authority":     {kafkaLogin("true", "plain", "admin", rightSecret), "certificate signed by unknown authority"},
		"no client certificate": {kafkaLogin(fmt.Sprintf("{ca_file: %q}", k.certs.CA), "plain", "admin", rightSecret), "certificate"},
	} {
		run(name+" holds the flow", func(t *testing.T, bed *testbed.Bed) { newTrial(t, bed, c.settings).run().isHeld(c.cause) })
	}
	for i, acl := range acls {
		run(fmt.Sprintf("the flow waits for %s on %s %s", acl.operation, acl.resource, acl.name), func(t *testing.T, bed *testbed.Bed) {
			setKafkaPassword(t, bed, kadm.ScramSha256, rightSecret)
			grantKafka(t, bed, slices.Concat(acls[:i], acls[i+1:])...)
			tr := newTrial(t, bed, kafkaLogin(tls, "scram-sha-256", bed.Name, rightSecret)).run()
			tr.isHeld(strings.ToUpper(strings.ReplaceAll(acl.resource, "-", "_")) + "_AUTHORIZATION_FAILED")
			grantKafka(t, bed, acl)
			tr.delivers()
		})
	}
}
