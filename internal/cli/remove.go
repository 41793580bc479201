package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/internal/apply"
	"skerry.dev/skerry/internal/deploy"
)

func (a *app) removeCommand() *cobra.Command {
	var given apply.Options
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Delete an application's objects and its history",
		Long: "Delete an application's objects and its history.\n\n" +
			"Its CRDs, namespaces and volumes stay, unless --prune-data is given.\nIts images stay on the nodes.",
		Args: arguments(1, 1),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		client, err := a.connect(ctx)
		if err != nil {
			return err
		}
		options, err := a.completeApply(cmd, given)
		if err != nil {
			return err
		}
		result, err := deploy.Remove(ctx, client, args[0], options)
		return finish(a, result, err, func(w io.Writer) { fmt.Fprintf(w, "%s removed%s\n", args[0], dryRunMark(options.DryRun)) })
	})
	cmd.Flags().BoolVar(&given.PruneData, "prune-data", false, "also delete CRDs, namespaces and volumes, with all that is in them")
	cmd.Flags().BoolVar(&given.Wait, "wait", true, "wait until the objects are gone, for 10m unless --timeout is given")
	addDryRun(cmd.Flags(), &given.DryRun)
	return cmd
}
