package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/internal/bundle"
	"skerry.dev/skerry/internal/deploy"
	"skerry.dev/skerry/internal/event"
	"skerry.dev/skerry/internal/inject"
	"skerry.dev/skerry/internal/loader"
	"skerry.dev/skerry/internal/oci"
	"skerry.dev/skerry/internal/source"
)

// injectFlags are those of every command that may have to start the agent.
type injectFlags struct {
	inject.Options
	agents []string
}

func (o *injectFlags) add(f *pflag.FlagSet) {
	f.Var(selector{&o.NodeSelector}, "node-selector", "deliver only to the nodes with these labels")
	f.StringVar(&o.Entry, "entry-node", "", "the `node` to enter through [$SKERRY_ENTRY_NODE]")
	o.addStarting(f)
}

func (o *injectFlags) addStarting(f *pflag.FlagSet) {
	f.StringVar(&o.Donor, "donor-image", "", "the `image` on the nodes to start the loader in [$SKERRY_DONOR_IMAGE]")
	f.DurationVar(&o.StartTimeout, "start-timeout", inject.DefaultStartTimeout, "how long a pod may take to start on a node [$SKERRY_START_TIMEOUT]")
	f.StringVar(&o.Socket, "containerd-socket", "", "the `path` of containerd's socket on the nodes, if it is not found [$SKERRY_CONTAINERD_SOCKET]")
	o.addAgent(f)
}

func (o *injectFlags) addAgent(f *pflag.FlagSet) {
	f.StringArrayVar(&o.agents, "agent", nil, "a Linux build of skerry, as a `file`, to run on the nodes")
}

func (o *injectFlags) options(a *app) (inject.Options, error) {
	options := o.Options
	if options.Events = a.events(); options.StartTimeout <= 0 {
		return options, errors.New("--start-timeout must be above zero")
	}
	for _, file := range o.agents {
		program, err := loader.ReadProgram(file)
		if err != nil {
			return options, fmt.Errorf("--agent: %w", err)
		}
		options.Programs = append(options.Programs, program)
	}
	return options, nil
}

func (a *app) injectCommand() *cobra.Command {
	var flags injectFlags
	cmd := &cobra.Command{
		Use:     "inject BUNDLE|ARCHIVE...",
		Short:   "Put images on the nodes, with only a kubeconfig and no registry",
		Example: "  skerry inject site.skerry\n  skerry inject app.tar --node-selector gpu=true",
		Args:    arguments(1, -1),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		options, err := flags.options(a)
		if err != nil {
			return err
		}
		var images []oci.Image
		for _, path := range args {
			found, programs, file, err := a.openImages(ctx, path)
			if err != nil {
				return err
			}
			defer file.Close()
			for _, image := range found {
				if i := slices.IndexFunc(images, func(o oci.Image) bool { return o.Name == image.Name }); i < 0 {
					images = append(images, image)
				} else if images[i].Target.Digest != image.Target.Digest {
					return fmt.Errorf("%s has another %s than an earlier file\ninject only one of them", path, image.Name)
				}
			}
			options.Programs = append(options.Programs, programs...)
		}
		client, err := a.connect(ctx)
		if err != nil {
			return err
		}
		result, err := inject.Run(ctx, client, images, options)
		a.reportNodes(result)
		return finish(a, result, err, func(io.Writer) {})
	})
	flags.add(cmd.Flags())
	addDryRun(cmd.Flags(), &flags.DryRun)
	return cmd
}

func (a *app) openImages(ctx context.Context, path string) ([]oci.Image, []loader.Program, io.Closer, error) {
	if _, err := os.Stat(path); err == nil {
		b, err := bundle.OpenVerified(ctx, path, a.events())
		if err == nil {
			return b.OCIImages(), deploy.Programs(b), b, nil
		}
		if !errors.Is(err, bundle.ErrNotBundle) {
			return nil, nil, nil, err
		}
	}
	archive, err := source.OpenArchive(ctx, path)
	if err != nil {
		return nil, nil, nil, err
	}
	var images []oci.Image
	for _, name := range archive.Names() {
		if image, ok := archive.Find(name); ok {
			images = append(images, image)
		}
	}
	if len(images) == 0 {
		return nil, nil, nil, errors.Join(fmt.Errorf("%s holds no named image\ngive its image a name: NAME=%[1]s", path), archive.Close())
	}
	return images, nil, archive, nil
}

// reportNodes prints a line for each node that did not fail. The failures are in the error.
func (a *app) reportNodes(result inject.Result) {
	for _, node := range result.Nodes {
		sent := "nothing to send"
		if node.Blobs > 0 {
			sent = fmt.Sprintf("%s (%s)", event.Count(int(node.Blobs), "blob"), size(node.Bytes))
		}
		if node.AgentBytes > 0 {
			sent = strings.TrimPrefix(sent+" and the agent", "nothing to send and ")
		}
		switch node.State {
		case inject.Done, inject.Planned:
			if node.Blobs+node.AgentBytes > 0 {
				sent = "sent " + sent
			}
			a.events().Resultf("node/%s has %s: %s%s", node.Name, event.Count(node.Images, "image"), sent, dryRunMark(node.State == inject.Planned))
		case inject.Skipped, inject.Down:
			a.events().Resultf("node/%s %s: %s", node.Name, node.State, node.Reason)
		case inject.Failed:
		}
	}
}
