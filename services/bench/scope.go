package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
)

// scope lets the test bed serve a program: it is the part of testing.TB that the bed uses.
type scope struct {
	testing.TB
	cleanups []func()
	failed   bool
}

// failure is the panic that ends a scope.
type failure struct{}

// within runs f, then what it left to clean up, and says whether it succeeded.
func within(f func(t *scope)) (ok bool) {
	t := &scope{}
	defer func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			t.try(cleanup)
		}
		ok = !t.failed
	}()
	t.try(func() { f(t) })
	return
}

func (t *scope) try(f func()) {
	defer func() {
		if r := recover(); r != nil && r != (failure{}) {
			panic(r)
		}
	}()
	f()
}

func (*scope) Helper()                         {}
func (*scope) Context() context.Context        { return context.Background() }
func (*scope) Logf(format string, args ...any) { log.Printf(format, args...) }
func (t *scope) Cleanup(f func())              { t.cleanups = append(t.cleanups, f) }
func (t *scope) Failed() bool                  { return t.failed }
func (t *scope) Fatal(args ...any)             { t.Fatalf("%s", fmt.Sprint(args...)) }

func (t *scope) Fatalf(format string, args ...any) {
	log.Printf("FAILED: "+format, args...)
	t.failed = true
	panic(failure{})
}

func (t *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "shunt-bench-")
	t.check(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (t *scope) check(err error) {
	if err != nil {
		t.Fatal(err)
	}
}
