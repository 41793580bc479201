package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"

	"skerry.dev/skerry/internal/bundle"
	"skerry.dev/skerry/internal/progress"
)

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "inspect BUNDLE",
		Short: "List a bundle's contents and verify every digest",
		Args:  arguments(1, 1),
		RunE: a.action(func(ctx context.Context, args []string) error {
			b, err := bundle.OpenVerified(ctx, args[0], a.events())
			if err != nil {
				return err
			}
			defer b.Close()
			result := struct {
				Digest digest.Digest `json:"digest"`
				bundle.Root
			}{b.Digest, b.Root}
			return finish(a, result, nil, func(w io.Writer) {
				printContents(w, b.Root)
				fmt.Fprintf(w, "%s: %s, every digest verified\n", args[0], summary(b.Root))
			})
		}),
	}
}

func printContents(w io.Writer, root bundle.Root) {
	fmt.Fprintln(w, progress.Printable(strings.TrimSpace(cmp.Or(root.Name, "(no name)")+" "+root.Version)))
	var rows [][]string
	images := root.Images
	if k := root.Kubernetes; k != nil {
		images = slices.Concat(images, k.Images)
		for _, file := range k.Files {
			rows = append(rows, []string{"host file", file.Path, strings.TrimSpace(size(file.Blob.Size) + " " + file.Arch + file.Extra)})
		}
	}
	for _, image := range images {
		short := image.Target.Digest.String()
		rows = append(rows, []string{"image", image.Name, short[:min(len(short), 19)] + " " + strings.Join(image.Platforms, ",")})
	}
	for _, chart := range root.Charts {
		rows = append(rows, []string{"chart", chart.Name, size(chart.Archive.Size)})
	}
	for _, file := range root.Manifests {
		rows = append(rows, []string{"manifest", file.Name, size(file.Blob.Size)})
	}
	for _, agent := range root.Agents {
		rows = append(rows, []string{"agent", "linux/" + agent.Arch, size(agent.Layer.Size)})
	}
	table(w, "TYPE\tNAME\tDETAIL", rows)
}
