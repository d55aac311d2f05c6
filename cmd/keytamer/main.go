// Command keytamer finds the big keys of Redis or Valkey and fixes them while traffic runs.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"github.com/keytamer-dev/keytamer/internal/config"
)

// Exit codes, which scripts rely on.
const (
	exitFailed   = 1
	exitUsage    = 2 // wrong usage or configuration
	exitPartial  = 3
	exitFindings = 4
)

// exitError is an error with an exit code other than exitFailed.
type exitError struct {
	code int
	error
}

func (e exitError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// asUsage gives err, unless it is nil, the exit code of wrong usage.
func asUsage(err error) error {
	if err == nil {
		return nil
	}
	return exitError{exitUsage, err}
}

func main() {
	logging.Disable() // go-redis logs what we report as errors
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run executes one command line and returns its exit code.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := newApp(stderr)
	root := newRootCommand(app)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	app.progress.Clear()
	if err == nil {
		return 0
	}
	exit, chosen := errors.AsType[exitError](err)
	if !chosen && ctx.Err() != nil {
		fmt.Fprintln(stderr, "keytamer: interrupted")
		return exitPartial
	}
	fmt.Fprintln(stderr, "keytamer:", err)
	switch _, faulty := errors.AsType[*config.Error](err); {
	case !app.parsed:
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	case chosen:
		return exit.code
	case faulty:
		return exitUsage
	}
	return exitFailed
}
