package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"skerry.dev/skerry/internal/apply"
	"skerry.dev/skerry/internal/bundle"
	"skerry.dev/skerry/internal/event"
	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/manifest"
	"skerry.dev/skerry/internal/suggest"
	"skerry.dev/skerry/internal/yamlfile"
)

// siteValues lays the values given now over those remembered: the running revision's, or if none runs, the last attempt's.
func (j *job) siteValues(running Record) (map[string]manifest.Values, error) {
	if running.Revision == 0 {
		running = last(j.history, nil)
	}
	values := map[string]manifest.Values{}
	for _, chart := range j.record.Charts {
		if remembered := running.values[chart]; len(remembered) > 0 && !j.ResetValues {
			values[chart] = remembered
		}
	}
	for _, arg := range j.Values {
		chart, file, err := j.chartFor("--values", arg, "=", "CHART=FILE")
		if err != nil {
			return nil, err
		}
		given, err := manifest.ReadValues(file)
		if err != nil {
			return nil, err
		}
		values[chart] = values[chart].Merge(given)
	}
	for _, arg := range j.Set {
		chart, assignment, err := j.chartFor("--set", arg, ":", "CHART:key=value")
		if err != nil {
			return nil, err
		}
		if values[chart], err = values[chart].Set(assignment); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// chartFor splits off the chart that an argument is meant for. With one chart it need not be named.
func (j *job) chartFor(flag, arg, separator, form string) (chart, rest string, err error) {
	charts := j.record.Charts
	chart, rest, named := strings.Cut(arg, separator)
	if named && slices.Contains(charts, chart) {
		return chart, rest, nil
	}
	if _, err := os.Stat(arg); err != nil && named && len(charts) > 0 && len(validation.IsDNS1123Label(chart)) == 0 {
		return "", "", fmt.Errorf("%s: no chart is named %q%s", flag, chart, cmp.Or(suggest.Hint(chart, charts), "; there are "+event.Few(charts)))
	}
	switch len(charts) {
	case 0:
		return "", "", fmt.Errorf("%s is for charts, and this bundle has none", flag)
	case 1:
		return charts[0], arg, nil
	}
	return "", "", fmt.Errorf("%s must name one of the charts %s\nwrite it as %s", flag, strings.Join(charts, ", "), form)
}

// render renders the charts against the live cluster, and adds each one's namespace if nothing else defines it.
func (j *job) render(ctx context.Context, b *bundle.Bundle, plain []manifest.Object) ([]manifest.Object, error) {
	if len(b.Charts) == 0 {
		return nil, nil
	}
	site, err := j.site(ctx, plain)
	if err != nil {
		return nil, err
	}
	var objects []manifest.Object
	var namespaces []string
	for _, chart := range b.Charts {
		release, err := b.Release(ctx, chart)
		if err != nil {
			return nil, err
		}
		for _, stray := range release.StrayKeys(j.record.values[chart.Name]) {
			j.events().Warnf("chart %s has no value named %s", chart.Name, stray)
		}
		release.Namespace = cmp.Or(release.Namespace, j.Apply.Namespace, metav1.NamespaceDefault)
		release.Values, release.Site, release.Revision = release.Values.Merge(j.record.values[chart.Name]), site, j.revision()
		release.Upgrade = slices.Contains(last(j.history, Record.landed).Charts, chart.Name)
		if !release.Upgrade {
			if release.Upgrade, err = j.takeOverHelm(ctx, release); err != nil {
				return nil, err
			}
		}
		rendered, err := release.Render(ctx)
		if err != nil {
			return nil, err
		}
		objects, namespaces = append(objects, rendered...), append(namespaces, release.Namespace)
	}
	for _, name := range namespaces {
		id := manifest.ID{Kind: "Namespace", Name: name}
		if slices.ContainsFunc(slices.Concat(plain, objects), func(o manifest.Object) bool { return manifest.IDOf(o.Unstructured) == id }) {
			continue
		}
		live, err := kube.Retry(ctx, func() (*corev1.Namespace, error) {
			return j.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		if err != nil || live.Labels[apply.OwnerLabel] == j.Apply.Owner { // any other is used as it is
			namespace := &unstructured.Unstructured{}
			namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(id.Kind))
			namespace.SetName(name)
			objects = append(objects, manifest.Object{Unstructured: namespace, At: yamlfile.Position{File: "skerry.yaml"}})
		}
	}
	return objects, j.checkImages(b, objects)
}

// ChartRight is to see whether a chart's namespace exists.
var ChartRight = kube.Right{Verbs: "get", Resource: "namespaces"}

// site describes the cluster to a chart. The kinds that the bundle's manifests define count as served.
func (j *job) site(ctx context.Context, plain []manifest.Object) (*manifest.Site, error) {
	kinds, err := j.client.Discover(ctx)
	if err != nil {
		return nil, err
	}
	versions := sets.New[string]()
	for _, known := range []map[schema.GroupVersionKind]kube.Kind{kinds.Served, apply.Definitions(plain)} {
		for gvk := range known {
			versions.Insert(gvk.GroupVersion().String(), gvk.GroupVersion().String()+"/"+gvk.Kind)
		}
	}
	return &manifest.Site{Config: j.client.Config, Version: j.client.Version, APIVersions: sets.List(versions)}, nil
}

// takeOverHelm reports whether Helm has installed the release, which is refused unless it was asked for.
func (j *job) takeOverHelm(ctx context.Context, release manifest.Release) (bool, error) {
	found, err := j.client.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(release.Namespace).
		List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,status!=uninstalled,name=" + release.Name, Limit: 1})
	if err != nil {
		return false, fmt.Errorf("look for a Helm release named %s: %w", release.Name, err)
	}
	if len(found.Items) == 0 {
		return false, nil
	}
	if !j.TakeOverHelm {
		return false, fmt.Errorf("the release %s in %s was installed by Helm\n"+
			"to manage it with skerry from now on, save `helm -n %[2]s get values %[1]s -o yaml` to a file,\n"+
			"and deploy with --values FILE --take-over-helm", release.Name, release.Namespace)
	}
	j.Apply.TakeOver = []string{"helm"}
	j.events().Warnf("Helm still lists the release %s, and `helm uninstall` would delete its objects\n"+
		"make Helm forget it: kubectl -n %s delete secret -l owner=helm,name=%[1]s", release.Name, release.Namespace)
	return true, nil
}

// checkImages refuses values that call for an image that the bundle lacks.
func (j *job) checkImages(b *bundle.Bundle, rendered []manifest.Object) error {
	images, err := manifest.Images(rendered)
	if err != nil || j.AllowMissingImages {
		return err
	}
	var missing strings.Builder
	for _, image := range images {
		packed := slices.ContainsFunc(b.Images, func(i bundle.Image) bool { return i.Name == image.Name })
		if !image.Likely && !packed && !slices.Contains(b.Skipped, image.Name) {
			fmt.Fprintf(&missing, "  %s (%s)\n", image.Name, image.At)
		}
	}
	if missing.Len() > 0 {
		return errors.New("these values call for images that the bundle lacks:\n" + missing.String() +
			"change the values, or if the nodes have these images, pass --allow-missing-images")
	}
	return nil
}
