// Package e2e tests the shunt binary from outside, as four processes. The same
// tests run on embedded and on real servers; see package testbed.
package e2e
