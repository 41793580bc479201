// Package catalog is the cluster's record of which images are wanted where, and of whose signatures it trusts.
package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/oci"
	"skerry.dev/skerry/internal/suggest"
	"skerry.dev/skerry/internal/version"
)

// Format is the version of the catalog.
const Format = 1

// Name is that of the ConfigMap.
const Name = "skerry-images"

// The claims that are no application's. No bundle can have these names.
const (
	Injected = "(injected)"
	Guard    = "(guard)"
)

// Catalog is every claim on images, by its owner.
type Catalog struct {
	Format    int              `json:"format"`
	WrittenBy string           `json:"writtenBy"`
	Claims    map[string]Claim `json:"claims"`
	// Delivering is set while an operator's run moves images, so that the controller stands back.
	Delivering string `json:"delivering,omitempty"`
}

// Claim is what one application needs.
type Claim struct {
	// Scopes select the nodes that get an agent, even if no image is for them.
	Scopes []string `json:"scopes"`
	Images []Want   `json:"images"`
	// Kept are earlier images, which stay where they are for a rollback.
	Kept []digest.Digest `json:"kept,omitempty"`
}

// Want is an image and its place. An empty selector is every node.
type Want struct {
	Name   string         `json:"name"`
	Target oci.Descriptor `json:"target"`
	// Scope selects the nodes that the operator delivered to, and Placement those among them that hold the image.
	Scope     string `json:"scope,omitempty"`
	Placement string `json:"placement,omitempty"`
}

// Matches reports whether a selector takes a node. One that does not parse takes none.
func Matches(selector string, node *corev1.Node) bool {
	parsed, err := labels.Parse(selector)
	return err == nil && parsed.Matches(labels.Set(node.Labels))
}

// On reports whether a node is to hold the image.
func (w Want) On(node *corev1.Node) bool { return Matches(w.Scope, node) && Matches(w.Placement, node) }

// Wants returns all claims' images, by name.
func (c Catalog) Wants() []Want {
	var wants []Want
	for _, owner := range slices.Sorted(maps.Keys(c.Claims)) {
		wants = append(wants, c.Claims[owner].Images...)
	}
	slices.SortStableFunc(wants, func(a, b Want) int { return cmp.Compare(a.Name, b.Name) })
	return wants
}

// Covers reports whether a node should have an agent.
func (c Catalog) Covers(node *corev1.Node) bool {
	for _, claim := range c.Claims {
		if slices.ContainsFunc(claim.Scopes, func(scope string) bool { return Matches(scope, node) }) {
			return true
		}
	}
	return false
}

// Set replaces an owner's claim, or with add puts it beside what the owner has.
// A name stands for one image in the whole cluster, so another owner's image of that name is from now on held by its digest.
func (c *Catalog) Set(owner string, claim Claim, add bool) {
	moved := func(w Want) bool {
		return slices.ContainsFunc(claim.Images, func(n Want) bool { return n.Name == w.Name && n.Target.Digest != w.Target.Digest })
	}
	if before := c.Claims[owner]; add {
		stay := slices.DeleteFunc(slices.Clone(before.Images), func(w Want) bool {
			return moved(w) || slices.ContainsFunc(claim.Images, func(n Want) bool { return n.Name == w.Name && n.Scope == w.Scope })
		})
		claim.Images, claim.Scopes = append(stay, claim.Images...), slices.Concat(before.Scopes, claim.Scopes)
	}
	claim.Images = slices.SortedFunc(slices.Values(claim.Images), func(a, b Want) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Scope, b.Scope)) })
	claim.Scopes, claim.Kept = slices.Compact(slices.Sorted(slices.Values(claim.Scopes))), slices.Compact(slices.Sorted(slices.Values(claim.Kept)))
	claims := map[string]Claim{owner: claim}
	for name, other := range c.Claims {
		if name != owner {
			other.Images = slices.Clone(other.Images)
			for i, w := range other.Images {
				if moved(w) {
					other.Images[i].Name = oci.Repository(w.Name) + "@" + w.Target.Digest.String()
				}
			}
			claims[name] = other
		}
	}
	c.Claims = claims
}

const dataKey = "catalog"

// Parse reads the ConfigMap, which may be nil.
func Parse(stored *corev1.ConfigMap) (Catalog, error) {
	var c Catalog
	if stored == nil || stored.Data[dataKey] == "" {
		return c, nil
	}
	err := json.Unmarshal([]byte(stored.Data[dataKey]), &c)
	if c.Format > Format {
		return c, fmt.Errorf("the catalog of images has format %d, and this skerry reads up to %d\nuse skerry %s or later", c.Format, Format, c.WrittenBy)
	}
	if err != nil {
		return c, fmt.Errorf("the catalog of images is damaged: %w\ndelete it with `kubectl -n %s delete configmap %s`, and deploy each bundle again", err, kube.Namespace, Name)
	}
	return c, nil
}

func get(ctx context.Context, client *kube.Client, name string) (*corev1.ConfigMap, error) {
	stored, err := kube.Retry(ctx, func() (*corev1.ConfigMap, error) {
		return client.CoreV1().ConfigMaps(kube.Namespace).Get(ctx, name, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return stored, err
}

// change replaces one value of a ConfigMap under its resourceVersion. With no change, nothing is written.
func change(ctx context.Context, client *kube.Client, name, key string, edit func(*corev1.ConfigMap) (string, error)) error {
	configMaps := client.CoreV1().ConfigMaps(kube.Namespace)
	for {
		stored, err := get(ctx, client, name)
		if err != nil {
			return err
		}
		next := cmp.Or(stored, &corev1.ConfigMap{ObjectMeta: kube.OwnMeta(name, "catalog")}).DeepCopy()
		value, err := edit(next)
		if err != nil || value == next.Data[key] {
			return err
		}
		next.Data = map[string]string{key: value}
		_, err = kube.Retry(ctx, func() (*corev1.ConfigMap, error) {
			if stored == nil {
				return configMaps.Create(ctx, next, metav1.CreateOptions{FieldManager: kube.FieldManager})
			}
			return configMaps.Update(ctx, next, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		})
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
}

// Read returns the catalog. A cluster without one has an empty one.
func Read(ctx context.Context, client *kube.Client) (Catalog, error) {
	stored, err := get(ctx, client, Name)
	if err != nil {
		return Catalog{}, err
	}
	return Parse(stored)
}

// Update changes the catalog, and returns it as it then is. edit is called again if someone else was faster.
func Update(ctx context.Context, client *kube.Client, edit func(*Catalog)) (c Catalog, err error) {
	err = change(ctx, client, Name, dataKey, func(stored *corev1.ConfigMap) (string, error) {
		if c, err = Parse(stored); err != nil {
			return "", err
		}
		before := c.encode()
		if edit(&c); c.encode() == before {
			return stored.Data[dataKey], nil
		}
		c.Format, c.WrittenBy = Format, version.String()
		return c.encode(), nil
	})
	if err != nil {
		err = fmt.Errorf("write the catalog of images: %w", err)
	}
	return c, err
}

func (c Catalog) encode() string {
	data, _ := json.Marshal(c) // it has no field that can fail
	return string(data)
}

// Drop ends an owner's claim. A user who may not write the catalog has made none.
func Drop(ctx context.Context, client *kube.Client, owner string) error {
	_, err := Update(ctx, client, func(c *Catalog) { delete(c.Claims, owner) })
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// Forget ends the claims that `inject` made on some names.
func Forget(ctx context.Context, client *kube.Client, names []string, dryRun bool) error {
	c, err := Read(ctx, client)
	var known []string
	for _, w := range c.Claims[Injected].Images {
		known = append(known, w.Name)
	}
	for _, name := range names {
		if err == nil && !slices.Contains(known, name) {
			err = fmt.Errorf("%s did not come by `inject`%s\nan application's images go when it is removed, or no longer names them", name, suggest.Hint(name, known))
		}
	}
	if err != nil || dryRun {
		return err
	}
	_, err = Update(ctx, client, func(c *Catalog) {
		claim := c.Claims[Injected]
		claim.Images = slices.DeleteFunc(claim.Images, func(w Want) bool { return slices.Contains(names, w.Name) })
		c.Set(Injected, claim, false)
	})
	return err
}
