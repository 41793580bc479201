package apply

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/csaupgrade"

	"skerry.dev/skerry/internal/kube"
)

const lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

var (
	// What these applied was declared in a manifest, so it goes when the manifest drops it.
	kubectlApply = []string{"kubectl", "kubectl-client-side-apply", "kubectl-last-applied"}
	// What these set may have come from anywhere. We may overwrite it at our first apply, but never remove it.
	kubectlCreate = []string{"kubectl-create", "before-first-apply"}
)

// land returns the object as the cluster has it, or nil if the run ended first.
func (r *run) land(ctx context.Context, t *task) (*unstructured.Unstructured, error) {
	var applied *unstructured.Unstructured
	err := r.persist(t, func() (err error) {
		select {
		case r.slots <- struct{}{}:
			defer func() { <-r.slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
		applied, err = r.attempt(ctx, t)
		return err
	})
	if _, parked := errors.AsType[*obstacle](err); parked || err != nil && ctx.Err() != nil {
		return nil, nil //nolint:nilerr // the object did not fail; the run's verdict says why it was not sent
	}
	if t.outcome.Action == Configured {
		t.changedAt = time.Now()
	}
	return applied, err
}

func (r *run) attempt(ctx context.Context, t *task) (*unstructured.Unstructured, error) {
	applied, err := r.send(ctx, t)
	err = r.classify(t, err)
	if blocked, ok := errors.AsType[*obstacle](err); ok && r.DryRun && !blocked.busy {
		// What is missing may come from the input, which a dry run does not create.
		t.outcome.Action, t.outcome.Detail, t.outcome.After = Created, "not validated: "+blocked.text, t.Unstructured
		if t.outcome.Before != nil {
			t.outcome.Action, t.outcome.After = Configured, overlay(t.outcome.Before, t.Unstructured)
		}
		return t.Unstructured, nil
	}
	return applied, err
}

func (r *run) send(ctx context.Context, t *task) (*unstructured.Unstructured, error) {
	if err := r.resolve(ctx, t); err != nil {
		return nil, err
	}
	client := r.client.Objects(*t.kind, t.GetNamespace())
	live, err := r.live.get(ctx, client, t)
	if err != nil {
		return nil, err
	}
	if live != nil && live.GetDeletionTimestamp() != nil {
		return nil, &obstacle{key: t.id().String(), text: "waiting for the old " + describeDeleted(live) + " to go"}
	}
	if r.DryRun {
		t.outcome.Before = live
	}
	desired, err := r.desired(t, live)
	if err != nil {
		return nil, err
	}
	anew, unchanged, note := r.judge(t, desired, live)
	if unchanged {
		t.outcome.Action, t.outcome.Detail, t.outcome.Before = Unchanged, "", nil
		return live, nil
	}
	var applied *unstructured.Unstructured
	if !anew {
		applied, err = r.patch(ctx, client, desired, live)
		anew = r.Recreate && live != nil && isImmutable(err) && !holdsData(live) && !claimOwners(ctx, r.client, live.GetNamespace())(live)
	}
	if anew {
		applied, err = r.replace(ctx, client, desired, live)
	}
	if err != nil {
		return nil, err
	}
	switch t.outcome.Detail = note; {
	case live == nil:
		t.outcome.Action = Created
	case applied.GetUID() != live.GetUID():
		t.outcome.Action, t.outcome.Detail = Configured, "deleted and created anew"
	case sameContent(live, applied):
		t.outcome.Action, t.outcome.Detail = Unchanged, ""
	default:
		t.outcome.Action = Configured
	}
	if r.DryRun {
		t.outcome.After = applied
	}
	return applied, nil
}

// judge says whether a live object must be deleted and created anew, or needs no write at all.
func (r *run) judge(t *task, desired, live *unstructured.Unstructured) (anew, unchanged bool, note string) {
	if live == nil {
		return false, false, ""
	}
	state, _ := t.assess(live)
	failed := t.runsToCompletion() && state == broken
	if t.Hook != nil && !holdsData(live) {
		// A run that is resumed keeps its hooks: one may still be working, or hold a password that is in use.
		resumed := text(live, "metadata", "annotations", hookRunAnnotation) == r.hookRun(t) && !failed
		return !resumed, resumed, ""
	}
	if failed && r.Recreate {
		return true, false, ""
	}
	sameInput, edited := compare(desired, live, r.FieldManager)
	if edited != "" {
		note = edited + " was changed in the cluster"
	}
	return false, sameInput && edited == "", note
}

// desired returns the object to send: the input's, with its owner's labels and its fingerprint.
func (r *run) desired(t *task, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	desired := &unstructured.Unstructured{Object: maps.Clone(t.Object.Object)}
	metadata, _ := desired.Object["metadata"].(map[string]any)
	desired.Object["metadata"] = maps.Clone(metadata)
	owner, err := r.ownerLabels(live)
	if err != nil {
		return nil, err
	}
	if len(owner) > 0 {
		desired.SetLabels(merged(desired.GetLabels(), owner))
	}
	if t.Hook != nil {
		desired.SetAnnotations(merged(desired.GetAnnotations(), map[string]string{hookRunAnnotation: r.hookRun(t)}))
	}
	sum, err := fingerprint(desired)
	desired.SetAnnotations(merged(desired.GetAnnotations(), map[string]string{appliedKey(r.FieldManager): sum}))
	return desired, err
}

func merged(base, over map[string]string) map[string]string {
	out := make(map[string]string, len(base)+len(over))
	maps.Copy(out, base)
	maps.Copy(out, over)
	return out
}

func (r *run) patch(ctx context.Context, client dynamic.ResourceInterface, desired, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if live == nil && !r.DryRun && claimsAddress(desired) {
		var err error
		if live, err = r.createService(ctx, client, desired); err != nil {
			return nil, err
		}
	}
	yielding, err := r.adopt(ctx, client, live)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(desired.Object)
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: r.FieldManager, Force: new(r.ForceConflicts), FieldValidation: metav1.FieldValidationStrict}
	if r.DryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	applied, err := client.Patch(ctx, desired.GetName(), types.ApplyPatchType, body, options)
	if found := conflicts(err); len(found) > 0 && !slices.ContainsFunc(found, func(c conflict) bool { return !yielding.Has(c.manager) }) {
		options.Force = new(true)
		return client.Patch(ctx, desired.GetName(), types.ApplyPatchType, body, options)
	}
	return applied, err
}

// adopt makes the fields that kubectl applied ours, so that they cause no conflict, and go when the input drops them.
// Once we have applied an object, a change by kubectl is an edit like any other. It returns the managers whose conflicts may be forced.
func (r *run) adopt(ctx context.Context, client dynamic.ResourceInterface, live *unstructured.Unstructured) (sets.Set[string], error) {
	if live == nil {
		return nil, nil
	}
	if _, ours := ownedBy(live, r.FieldManager); ours {
		return nil, nil
	}
	managers := sets.New(slices.Concat(kubectlApply, r.TakeOver)...).Insert(creator)
	// The library converts only entries of client-side updates, so present the server-side ones as such.
	asUpdates, managed := live.DeepCopy(), live.GetManagedFields()
	for i := range managed {
		if managers.Has(managed[i].Manager) {
			managed[i].Operation = metav1.ManagedFieldsOperationUpdate
		}
	}
	asUpdates.SetManagedFields(managed)
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(asUpdates, managers, r.FieldManager)
	if err == nil && patch != nil && !r.DryRun {
		_, err = client.Patch(ctx, live.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: r.FieldManager})
	}
	return managers.Insert(kubectlCreate...), err
}

func (r *run) replace(ctx context.Context, client dynamic.ResourceInterface, desired, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if r.DryRun {
		return desired, nil
	}
	if r.Recreate {
		// Make sure that the new object is valid before the old one goes. Validation comes before the check of the name.
		_, err := client.Create(ctx, desired, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldValidation: metav1.FieldValidationStrict})
		if apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) {
			return nil, err
		}
	}
	uid := live.GetUID()
	if err := remove(ctx, client, live.GetName(), &uid); err != nil {
		return nil, err
	}
	if err := kube.AwaitGone(ctx, client, kube.Named(live.GetName()), func(u *unstructured.Unstructured) bool { return u.GetUID() == uid }); err != nil {
		return nil, err
	}
	return r.patch(ctx, client, desired, nil)
}

// remove deletes an object and lets the garbage collector follow with its dependents.
func remove(ctx context.Context, client dynamic.ResourceInterface, name string, uid *types.UID) error {
	return kube.Delete(ctx, func() error {
		return client.Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground), Preconditions: &metav1.Preconditions{UID: uid}})
	})
}
