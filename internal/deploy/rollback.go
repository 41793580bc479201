package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"skerry.dev/skerry/internal/apply"
	"skerry.dev/skerry/internal/catalog"
	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/oci"
	"skerry.dev/skerry/internal/suggest"
)

// Rollback deploys an earlier revision again, as a new one, from its record and the images that the nodes have kept.
// Revision 0 means the last healthy one before the current.
func Rollback(ctx context.Context, client *kube.Client, name string, revision int, options Options) (Result, error) {
	j, err := newJob(ctx, client, name, options)
	if err != nil {
		return Result{}, err
	}
	if len(j.history) == 0 {
		return Result{}, Unknown(ctx, client, name)
	}
	target, err := rollbackTarget(j.history, revision)
	if err != nil {
		return Result{}, err
	}
	objects, err := records{client}.objects(ctx, target)
	if err != nil {
		return Result{}, err
	}
	j.Inject.Placement = map[string]string{}
	for _, image := range target.Images {
		j.Inject.Placement[image.Name] = image.Placement
		j.images = append(j.images, oci.Image{Name: image.Name, Target: image.Target})
	}
	if j.Inject.NodeSelector == nil {
		if j.Inject.NodeSelector, err = labels.Parse(target.NodeSelector); err != nil {
			return Result{}, err
		}
	}
	j.record = target
	j.record.RollbackOf = target.Revision
	j.Apply.Namespace, j.Apply.EnforceNamespace = target.Namespace, false
	return j.run(ctx, objects)
}

func rollbackTarget(history []Record, revision int) (Record, error) {
	latest := last(history, nil)
	if revision == 0 && !latest.landed() {
		revision = latest.RollbackOf // finish the rollback that was under way, if there was one
	}
	if revision > 0 {
		if target := last(history, func(r Record) bool { return r.Revision == revision }); target.Revision > 0 {
			return target, nil
		}
		return Record{}, fmt.Errorf("%s has no revision %d\nsee `skerry history %[1]s`", latest.Name, revision)
	}
	earlier := history[:len(history)-1]
	for _, status := range []Status{Healthy, Applied} {
		if target := last(earlier, func(r Record) bool { return r.Status == status }); target.Revision > 0 {
			return target, nil
		}
	}
	return Record{}, fmt.Errorf("%s has no healthy revision before its current one\nsee `skerry history %[1]s`, and name a revision", latest.Name)
}

// Remove deletes an application's objects and records. The controller then unpins its images.
func Remove(ctx context.Context, client *kube.Client, name string, options apply.Options) (apply.Result, error) {
	history, err := History(ctx, client, name)
	if err != nil {
		return apply.Result{}, err
	}
	if len(history) > 0 && isUnnamed(name) {
		return apply.Result{}, errors.New("a bundle without a name only ever adds, so its objects are not known to be its alone\n" +
			"pack it with --name, deploy that, and remove it by that name")
	}
	if len(history) > 0 && !options.DryRun {
		if err := client.Require(ctx, "removing the records", forgetRight); err != nil {
			return apply.Result{}, err
		}
	}
	options.Owner = name
	result, err := apply.Remove(ctx, client, options)
	if errors.Is(err, apply.ErrNoSet) {
		if err = nil; len(history) == 0 {
			return result, Unknown(ctx, client, name)
		}
	}
	if err == nil && !options.DryRun {
		err = catalog.Drop(ctx, client, name)
	}
	for _, r := range history {
		if err == nil && !options.DryRun {
			err = records{client}.forget(ctx, r)
		}
	}
	return result, err
}

// Unknown is the error for a name that has no records.
func Unknown(ctx context.Context, client *kube.Client, name string) error {
	all, _ := History(ctx, client, everyName)
	var names []string
	for _, r := range all {
		names = append(names, r.Name)
	}
	return fmt.Errorf("no application is named %q%s\n`skerry status` lists them", name, suggest.Hint(name, slices.Compact(names)))
}

// Latest returns the newest record of each application.
func Latest(ctx context.Context, client *kube.Client) ([]Record, error) {
	all, err := History(ctx, client, everyName)
	slices.Reverse(all)
	all = slices.CompactFunc(all, func(a, b Record) bool { return a.Name == b.Name })
	slices.Reverse(all)
	return all, err
}
