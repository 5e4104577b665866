package testbed

import (
	"bytes"
	"strings"
	"syscall"
	"testing"
)

// Database is a real PostgreSQL or MariaDB, set up for change capture.
type Database struct {
	*Server
	// Port is the port of Addr.
	Port string

	// client is a command that reads SQL and prints bare rows.
	client []string
}

// StartPostgres starts a PostgreSQL whose user and database are postgres, with no password.
func StartPostgres(t testing.TB) *Database {
	t.Helper()
	s := startServer(t, "postgres", "ready to accept connections")
	// SIGKILL would leave PostgreSQL's shared memory behind.
	t.Cleanup(func() {
		s.Signal(syscall.SIGQUIT)
		s.Wait()
	})
	return &Database{s, port(s.Addr), []string{
		"psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "host=127.0.0.1 user=postgres dbname=postgres client_encoding=UTF8 port=" + port(s.Addr),
	}}
}

// StartMariaDB starts a MariaDB whose user is root, with no password.
func StartMariaDB(t testing.TB) *Database {
	t.Helper()
	s := startServer(t, "mariadb", "ready for connections")
	return &Database{s, port(s.Addr), []string{
		"mariadb", "--no-defaults", "-BNr", "--default-character-set=utf8mb4", "-uroot", "-h127.0.0.1", "-P" + port(s.Addr),
	}}
}

// SQL runs statements in one session, and returns their result rows, one on each line.
func (d *Database) SQL(statements ...string) string {
	d.t.Helper()
	var stderr bytes.Buffer
	cmd := getTestBinary(d.t).command(d.client[0], d.client[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(statements, ";\n")+";\n"), &stderr
	rows, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%s: %v: %.2000s", d.client[0], err, &stderr)
	}
	return string(rows)
}

// StartDebezium starts Kafka Connect with one connector, whose properties are each
// NAME=VALUE. It returns when the connector has finished its snapshot and streams changes.
func StartDebezium(t testing.TB, brokers []string, properties ...string) *Server {
	t.Helper()
	return startServer(t, "debezium", "Starting streaming", append([]string{"--brokers", strings.Join(brokers, ",")}, properties...)...)
}
