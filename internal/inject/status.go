package inject

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry.dev/skerry/internal/agent"
	"skerry.dev/skerry/internal/event"
	"skerry.dev/skerry/internal/kube"
)

// askTimeout bounds the wait for an agent that is only being asked a question.
const askTimeout = 10 * time.Second

// NodeStatus is what Skerry has on one node.
type NodeStatus struct {
	Name    string        `json:"name"`
	Agent   string        `json:"agent"` // running, absent, down or failing
	Problem string        `json:"problem,omitempty"`
	Version string        `json:"version,omitempty"`
	Images  []agent.Image `json:"images"`
	Mirror  *agent.Mirror `json:"mirror,omitempty"`
}

// Status asks every agent what its node holds.
func Status(ctx context.Context, client *kube.Client, events event.Sink) ([]NodeStatus, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := client.Require(ctx, "status",
		kube.Right{Verbs: "list watch", Resource: "nodes"},
		kube.Right{Verbs: "list watch", Resource: "pods", Namespace: kube.Namespace},
		kube.Right{Verbs: "create", Resource: "pods/exec", Namespace: kube.Namespace},
		kube.Right{Verbs: "get", Group: "apps", Resource: "daemonsets", Namespace: kube.Namespace})
	if err != nil {
		return nil, err
	}
	s, err := observe(ctx, client, Options{StartTimeout: askTimeout, Events: events})
	if err != nil {
		return nil, err
	}
	return s.survey(ctx, s.sortedNodes(), true), nil
}

func (s *session) survey(ctx context.Context, nodes []*corev1.Node, withMirror bool) []NodeStatus {
	var mu sync.Mutex
	found := map[string]NodeStatus{}
	results := s.eachNode(ctx, nodes, func(ctx context.Context, v *visit) error {
		pod := s.runningAgent(v.node.Name)
		if pod == nil {
			for _, pod := range s.podsOn(v.node.Name, agent.Component) {
				return errors.New(cmp.Or(kube.Trouble(pod), "its pod has not started"))
			}
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, 4*askTimeout)
		defer cancel()
		client, err := s.connect(ctx, v.node, pod)
		if err != nil {
			return err
		}
		defer client.Close()
		build, _ := agent.BuildOf(pod.Annotations)
		status := NodeStatus{Agent: "running", Version: build.Version}
		if status.Images, err = client.Images(ctx); err == nil && withMirror {
			status.Mirror = &agent.Mirror{}
			*status.Mirror, err = client.Mirror(ctx)
		}
		mu.Lock()
		defer mu.Unlock()
		found[v.node.Name] = status
		return err
	})
	statuses := make([]NodeStatus, len(nodes))
	for i, r := range results {
		status := found[r.Name]
		status.Name, status.Problem = r.Name, r.Reason
		status.Agent = cmp.Or(map[State]string{Down: "down", Failed: "failing"}[r.State], status.Agent, "absent")
		status.Images = slices.DeleteFunc(append([]agent.Image{}, status.Images...), func(image agent.Image) bool { return agent.IsOwnImage(image.Name) || image.System })
		statuses[i] = status
	}
	return statuses
}

// Distinct counts the images, without the names by digest that stand beside their tags.
func (n NodeStatus) Distinct() int {
	seen := map[string]bool{}
	for _, image := range n.Images {
		if image.Present {
			repository, _, _ := strings.Cut(image.Name, "@")
			if i := strings.LastIndex(repository, ":"); i > strings.LastIndex(repository, "/") {
				repository = repository[:i]
			}
			seen[repository+image.Target.Digest.String()] = true
		}
	}
	return len(seen)
}
