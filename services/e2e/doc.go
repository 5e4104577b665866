// Package e2e tests the shunt binary from outside, as four processes or as one. The same
// tests run on embedded and on real servers; see package testbed.
//
// main_job_test.go and lifecycle_test.go are good first files to read. Shared helpers are in helpers_test.go,
// and shared fixtures in the files named *_run_test.go. In names of topics and keys, ODS is a source topic,
// DWD an output topic and DIM a Redis key. "The old job" is the Spark job that Shunt replaces.
package e2e
