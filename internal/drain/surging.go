package drain

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skerry.dev/skerry/internal/kube"
)

// surge is a Deployment that runs extra replicas for one node's drain.
type surge struct {
	deployment *appsv1.Deployment
	state      surgeState
	selector   labels.Selector
	started    bool // by this run; otherwise an earlier one left it
}

// progress counts the Deployment's pods that are not terminating, and the ready ones outside the nodes being drained.
// trouble is why one is not ready.
func (s *surge) progress(c *cluster) (active, readyElsewhere int32, trouble string) {
	for _, pod := range c.pods.Group(kube.InNamespace(s.deployment.Namespace)) {
		if pod.DeletionTimestamp != nil || kube.PodFinished(pod) || !s.selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		active++
		if kube.PodReady(pod) && s.state.Nodes[pod.Spec.NodeName] == 0 {
			readyElsewhere++
		} else {
			trouble = cmp.Or(trouble, kube.Trouble(pod))
		}
	}
	return active, readyElsewhere, trouble
}

// holdForSurge scales up the Deployments of the due pods, and returns the pods that need not wait for that.
func (d *nodeDrain) holdForSurge(ctx context.Context, due []*tracked, remaining *groups) ([]*tracked, error) {
	if !d.Options.Surge || d.OutOfService {
		return due, nil
	}
	waiting := map[string][]*tracked{}
	due = slices.DeleteFunc(due, func(t *tracked) bool {
		if t.asked && t.err == nil || !kube.PodReady(t.Pod) || d.declineSurge(t.Pod) != "" {
			return false
		}
		name := key(t.Namespace, d.deployment(t.Pod).Name)
		waiting[name] = append(waiting[name], t)
		return true
	})
	for _, name := range slices.Sorted(maps.Keys(waiting)) {
		pods, deployment := waiting[name], d.Deployments[name]
		s := cmp.Or(d.surges[name], &surge{deployment: deployment, selector: kube.Selector(deployment.Spec.Selector)})
		if d.surges[name] = s; !s.started {
			var err error
			if s.state, err = setSurge(ctx, d.client, deployment, d.name, int32(len(pods))); err != nil {
				return nil, err
			}
			s.started = true
			d.Events.Notef(d.name, "Deployment %s goes from %d to %d replicas for now", name, s.state.Replicas, s.state.total())
		}
		if _, ready, trouble := s.progress(d.cluster); ready >= s.state.Ready {
			due = append(due, pods...)
		} else {
			for _, t := range pods {
				remaining.add(Surge, strings.TrimSuffix("waiting for a replacement to be ready ("+trouble+")", " ()"), kube.PodName(t.Pod))
			}
		}
	}
	return due, nil
}

// endSpentSurges restores a Deployment once its pods here are terminating and its controller has made up for them.
// Any sooner, that controller might still count them, and scale down by deleting their replacements.
func (d *nodeDrain) endSpentSurges(ctx context.Context, leaving []*tracked) error {
	for _, s := range d.surges {
		here, running := false, false
		for _, t := range leaving {
			if t.Namespace == s.deployment.Namespace && s.selector.Matches(labels.Set(t.Labels)) {
				here, running = true, running || t.DeletionTimestamp == nil
			}
		}
		if active, _, _ := s.progress(d.cluster); !running && (s.started && active >= s.state.total() || !here) {
			if err := d.endSurge(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *nodeDrain) endSurge(ctx context.Context, s *surge) error {
	name := key(s.deployment.Namespace, s.deployment.Name)
	if _, err := setSurge(ctx, d.client, s.deployment, d.name, 0); err != nil {
		return err
	}
	delete(d.surges, name)
	d.Events.Notef(d.name, "Deployment %s has its own number of replicas again", name)
	return nil
}
