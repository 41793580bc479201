// Command skerry runs Kubernetes where there is no internet.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"skerry.dev/skerry/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // the first interrupt cancels cleanly; the second kills
	os.Exit(cli.Run(ctx, os.Args, cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
