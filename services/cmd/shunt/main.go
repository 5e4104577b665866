// Command shunt runs Shunt's services and is the client of their APIs.
//
// Read root.go first: it lists the commands. serve.go has the commands that run the services. Each other
// command is in the file of its name. Commands reach a service through client.go, or through keeper_client.go
// if they need the offset-keeper.
//
// A command returns its error, and main turns the error into the exit code.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // The container image has no time zone database, and many small hosts have none either.

	"github.com/shunt-cdc/shunt/services/internal/config"
)

const exitFailure, exitUsage = 1, 2

// usageError is a mistake on the command line. It gives the exit code exitUsage.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // The first signal starts a graceful shutdown. A second signal kills the process.
	if err := execute(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "shunt:", err)
		if errors.As(err, new(usageError)) || errors.As(err, new(*config.Error)) {
			os.Exit(exitUsage)
		}
		os.Exit(exitFailure)
	}
}
