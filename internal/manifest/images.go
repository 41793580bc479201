package manifest

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"

	"skerry.dev/skerry/internal/yamlfile"
)

// Image is an image that an object names.
type Image struct {
	Name string            `json:"name"` // as Normalize returns it
	At   yamlfile.Position `json:"at"`
	// Likely is set if the name stands in an argument, a variable or other text, where it may mean something else.
	Likely bool `json:"likely,omitempty"`
	// AlwaysPulled is set if the kubelet asks a registry for it at every start.
	AlwaysPulled bool `json:"alwaysPulled,omitempty"`
}

// Normalize returns the name under which a runtime looks an image up:
// with its registry, with :latest if it has no tag, and without its tag if it has a digest.
func Normalize(name string) (string, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("%q is no image name: %w", name, err)
	}
	return ref.String(), nil
}

// imageInText matches a name with a registry or a path, and a tag or a digest.
var imageInText = regexp.MustCompile(`(?:^|[\s="',\[])([a-z0-9][a-z0-9.-]*(?::\d+)?(?:/[a-z0-9][a-z0-9._-]*)+` +
	`(?::\w[\w.-]*(?:@sha256:[0-9a-f]{64})?|@sha256:[0-9a-f]{64}))`)

// imageField matches "image: NAME" in YAML or JSON that is embedded in a string.
var imageField = regexp.MustCompile(`(?i)\bimage"?:[ \t]*["']?([a-z0-9][\w./:@-]*)["']?[ \t]*(?:[,}\n]|$)`)

// Images returns the images that objects name, sorted, each once.
func Images(objects []Object) ([]Image, error) {
	f := imageFinder{found: map[string]Image{}}
	for _, object := range objects {
		if object.GetKind() != "CustomResourceDefinition" && object.GetKind() != "Secret" {
			f.at, f.custom = object.At, !scheme.Scheme.Recognizes(object.GroupVersionKind())
			f.walk("", object.Object["metadata"], false)
			for _, key := range slices.Sorted(maps.Keys(object.Object)) {
				if key != "metadata" && key != "status" && key != "apiVersion" {
					f.walk(key, object.Object[key], true)
				}
			}
		}
	}
	images := slices.SortedFunc(maps.Values(f.found), func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return images, errors.Join(f.errs...)
}

type imageFinder struct {
	at     yamlfile.Position
	custom bool
	found  map[string]Image
	errs   []error
}

func (f *imageFinder) walk(key string, value any, inSpec bool) {
	switch value := value.(type) {
	case map[string]any:
		if strings.HasSuffix(strings.ToLower(key), "containers") {
			f.pulled(value["image"], value["imagePullPolicy"])
		} else if key == "image" {
			f.pulled(value["reference"], value["pullPolicy"]) // an image volume
		}
		for _, k := range slices.Sorted(maps.Keys(value)) {
			if k != "kubectl.kubernetes.io/last-applied-configuration" {
				f.walk(k, value[k], inSpec)
			}
		}
	case []any:
		for _, item := range value {
			f.walk(key, item, inSpec)
		}
	case string:
		f.text(key, value, inSpec)
	}
}

func (f *imageFinder) pulled(image, policy any) {
	name, _ := image.(string)
	if name = strings.TrimSpace(name); name == "" {
		return
	}
	normal, err := Normalize(name)
	if err != nil {
		if !f.custom { // an operator may fill in a placeholder
			f.errs = append(f.errs, f.at.Errorf("%w", err))
		}
		return
	}
	tagged, _, _ := strings.Cut(name, "@")
	latest := strings.HasSuffix(normal, ":latest") || strings.HasSuffix(tagged, ":latest")
	f.add(Image{Name: normal, At: f.at, AlwaysPulled: policy == "Always" || latest && (policy == nil || policy == "")})
}

func (f *imageFinder) text(key, text string, inSpec bool) {
	if !strings.Contains(text, ":") {
		return
	}
	imageKey := strings.HasSuffix(strings.ToLower(key), "image")
	guess := func(name string, likely bool) {
		if normal, err := Normalize(name); err == nil {
			f.add(Image{Name: normal, At: f.at, Likely: likely})
		}
	}
	for _, m := range imageInText.FindAllStringSubmatch(text, -1) {
		host, _, _ := strings.Cut(m[1], "/")
		if imageKey || strings.ContainsAny(host, ".:") || strings.Contains(strings.ToLower(text), "image") {
			guess(m[1], !f.custom || !inSpec || !imageKey || m[1] != text)
		}
	}
	for _, m := range imageField.FindAllStringSubmatch(text, -1) {
		guess(m[1], true)
	}
	if imageKey {
		guess(text, true)
	}
}

func (f *imageFinder) add(image Image) {
	if before, seen := f.found[image.Name]; seen {
		always := before.AlwaysPulled || image.AlwaysPulled
		if !before.Likely || image.Likely {
			image = before
		}
		image.AlwaysPulled = always
	}
	f.found[image.Name] = image
}

// PodStarters returns the roles that allow creating pods or workloads. Whoever holds
// one is probably an operator, and may start images that no manifest names.
func PodStarters(objects []Object) []Object {
	has := func(rule map[string]any, field string, wanted ...string) bool {
		values, _, _ := unstructured.NestedStringSlice(rule, field)
		return slices.ContainsFunc(values, func(v string) bool { return v == "*" || slices.Contains(wanted, v) })
	}
	var roles []Object
	for _, object := range objects {
		rules, _ := object.Object["rules"].([]any)
		if strings.HasSuffix(object.GetKind(), "Role") && slices.ContainsFunc(rules, func(r any) bool {
			rule, _ := r.(map[string]any)
			return has(rule, "verbs", "create") && has(rule, "apiGroups", "", "apps", "batch") &&
				has(rule, "resources", "pods", "deployments", "daemonsets", "statefulsets", "jobs")
		}) {
			roles = append(roles, object)
		}
	}
	return roles
}
