package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/internal/push"
	"skerry.dev/skerry/internal/source"
)

func addRegistryAccess(f *pflag.FlagSet, o *source.RegistryOptions) {
	f.StringArrayVar(&o.CAFiles, "ca-file", nil, "a PEM `file` of further authorities to trust for registries")
	f.StringArrayVar(&o.Insecure, "insecure-registry", nil, "a registry `host` that may be reached over plain HTTP")
}

// place is a flag that names a registry.
type place struct{ into *push.Place }

func (p place) Type() string   { return "registry" }
func (p place) String() string { return string(*cmp.Or(p.into, new(push.Place))) }

func (p place) Set(value string) (err error) {
	*p.into, err = push.ParsePlace(value)
	return err
}

func (a *app) pushCommand() *cobra.Command {
	var options push.Options
	cmd := &cobra.Command{
		Use:   "push BUNDLE REGISTRY",
		Short: "Copy a bundle's images to a registry of the site's",
		Long: "Copy a bundle's images, signatures and SBOMs to a registry of the site's.\n\n" +
			"This is for clusters that run CRI-O, or forbid privileged pods.\nThen deploy with --registry, which points the manifests there.",
		Example: "  skerry push site.skerry registry.site:5000/apps\n  skerry deploy site.skerry --registry registry.site:5000/apps",
		Args:    arguments(2, 2),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		to, err := push.ParsePlace(args[1])
		if err != nil {
			return err
		}
		b, err := a.openBundle(ctx, args[0], a.events())
		if err != nil {
			return err
		}
		defer b.Close()
		options.Events = a.events()
		result, err := push.Run(ctx, b, to, options)
		return finish(a, result, err, func(w io.Writer) {
			for _, image := range result.Images {
				fmt.Fprintf(w, "%s pushed%s\n", image.As, dryRunMark(options.DryRun))
			}
		})
	})
	addRegistryAccess(cmd.Flags(), &options.Registry)
	a.addVerify(cmd.Flags())
	addDryRun(cmd.Flags(), &options.DryRun)
	return cmd
}
