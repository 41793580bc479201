package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/internal/deploy"
	"skerry.dev/skerry/internal/inject"
	"skerry.dev/skerry/internal/progress"
)

type status struct {
	Nodes        []inject.NodeStatus `json:"nodes"`
	Applications []deploy.Record     `json:"applications"`
}

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the agents, the images on each node, and the applications",
		Args:  arguments(0, 0),
		RunE: a.action(func(ctx context.Context, _ []string) error {
			client, err := a.connect(ctx)
			if err != nil {
				return err
			}
			var s status
			if s.Nodes, err = inject.Status(ctx, client, a.events()); err == nil {
				s.Applications, err = deploy.Latest(ctx, client)
			}
			return finish(a, s, err, s.print)
		}),
	}
}

func (s status) print(w io.Writer) {
	var rows [][]string
	var problems []string
	for _, node := range s.Nodes {
		row := []string{node.Name, node.Agent, "-", "-"}
		if node.Mirror != nil {
			row[2], row[3] = strconv.Itoa(node.Distinct()), "working"
			if !node.Mirror.Working {
				row[3], node.Problem = "not used", cmp.Or(node.Problem, "containerd does not pull through the agent\n"+node.Mirror.Advice)
			}
		}
		if rows = append(rows, row); node.Problem != "" {
			problems = append(problems, progress.Hang(node.Name+": ", node.Problem))
		}
	}
	table(w, "NODE\tAGENT\tIMAGES\tMIRROR", rows)
	for _, problem := range problems {
		fmt.Fprintln(w, progress.Printable(problem))
	}
	rows = nil
	for _, r := range s.Applications {
		rows = append(rows, []string{r.Name, cmp.Or(r.Version, "-"), strconv.Itoa(r.Revision), string(r.Status), when(r.When)})
	}
	if len(rows) > 0 {
		fmt.Fprintln(w)
		table(w, "APPLICATION\tVERSION\tREVISION\tLAST DEPLOY\tWHEN (UTC)", rows)
	}
}
