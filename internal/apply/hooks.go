package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

const (
	hookAnnotation    = "helm.sh/hook"
	hookRunAnnotation = "skerry.dev/hook-run"
)

// hookRun names one running of a hook, which may run both before and after.
func (r *run) hookRun(t *task) string {
	if t.Hook.After {
		return r.Revision + "/after"
	}
	return r.Revision + "/before"
}

func (t *task) runsToCompletion() bool { return t.is("Job", "Pod") }

// orderHooks chains each chart: its crds/, its hooks before, its objects, and its hooks after.
// Hooks run one at a time, by weight, and a Job or Pod among them must complete.
func (p *Plan) orderHooks() {
	var charts []string
	for _, t := range p.tasks {
		if t.Chart != "" && !slices.Contains(charts, t.Chart) {
			charts = append(charts, t.Chart)
		}
	}
	for _, chart := range charts {
		hooks := func(after bool) []*task {
			found := p.where(func(t *task) bool { return t.Chart == chart && t.Hook != nil && t.Hook.After == after })
			last := map[bool]int{true: 1}
			slices.SortFunc(found, func(a, b *task) int {
				return cmp.Or(cmp.Compare(a.Hook.Weight, b.Hook.Weight), last[a.mayStartPods()]-last[b.mayStartPods()], cmp.Compare(a.GetName(), b.GetName()))
			})
			return found
		}
		// A hook can hardly run without its namespace, though Helm would create that later.
		isEarly := func(t *task) bool { return t.Hook == nil && (t.Early || t.groupKind() == namespaceKind) }
		previous := p.after(p.where(func(t *task) bool { return t.Chart == chart && isEarly(t) }), false)
		chain := func(tasks []*task) {
			for _, t := range tasks {
				t.require(previous, false)
				previous = p.after([]*task{t}, t.runsToCompletion())
			}
		}
		chain(hooks(false))
		objects := p.where(func(t *task) bool { return t.Chart == chart && t.Hook == nil && !isEarly(t) })
		for _, t := range objects {
			t.require(previous, false)
		}
		if after := hooks(true); len(after) > 0 {
			previous = p.after([]*task{previous, p.after(objects, p.Wait)}, false)
			chain(after)
		}
	}
}

// clearHooks follows the hooks' delete policies. It comes last, since one hook may serve those after it.
func (r *run) clearHooks(ctx context.Context) error {
	var errs []error
	for _, t := range r.tasks {
		if t.Hook == nil || r.DryRun || ctx.Err() != nil || holdsData(t.Unstructured) || t.outcome.Action == NotSent || t.outcome.Action == Failed {
			continue
		}
		succeeded := t.err == nil && (t.outcome.Ready || !t.runsToCompletion())
		if t.Hook.DeleteOnSuccess && succeeded || t.Hook.DeleteOnFailure && t.err != nil {
			errs = append(errs, remove(ctx, r.client.Objects(*t.kind, t.GetNamespace()), t.GetName(), nil))
		}
	}
	return errors.Join(errs...)
}
