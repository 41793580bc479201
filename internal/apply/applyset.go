package apply

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"skerry.dev/skerry/internal/kube"
)

// OwnerLabel names the application that an object belongs to.
const OwnerLabel = "skerry.dev/app"

// SetComponent marks the ApplySet parents in Skerry's namespace.
const SetComponent = "applyset"

// The ApplySet convention of kubectl (KEP 3659).
const (
	partOfLabel          = "applyset.kubernetes.io/part-of"
	idLabel              = "applyset.kubernetes.io/id"
	toolingAnnotation    = "applyset.kubernetes.io/tooling"
	kindsAnnotation      = "applyset.kubernetes.io/contains-group-kinds"
	namespacesAnnotation = "applyset.kubernetes.io/additional-namespaces"
)

func parentName(owner string) string { return "skerry-app." + owner }

func setID(owner string) string {
	sum := sha256.Sum256([]byte(parentName(owner) + "." + kube.Namespace + ".Secret."))
	return "applyset-" + base64.RawURLEncoding.EncodeToString(sum[:]) + "-v1"
}

// ownerLabels returns the labels that say whose an object is. An object stays with the application that
// has it, unless that is forced. Namespaces and CRDs are commonly shared, and are no cause for refusal.
func (p *Plan) ownerLabels(live *unstructured.Unstructured) (map[string]string, error) {
	owner, tracked := p.Owner, p.Tracked
	if live != nil {
		labels := live.GetLabels()
		theirs, kind := labels[OwnerLabel], live.GroupVersionKind().GroupKind()
		if labels[partOfLabel] == setID(theirs) && (!p.Tracked || theirs != p.Owner) {
			if !p.Tracked || kind == namespaceKind || kind == crdKind {
				owner, tracked = theirs, true
			} else if !p.ForceConflicts {
				return nil, fmt.Errorf("it belongs to the application %s\nremove it from one of the two, or take it with --force-conflicts", theirs)
			}
		}
	}
	switch {
	case tracked:
		return map[string]string{OwnerLabel: owner, partOfLabel: setID(owner)}, nil
	case owner != "":
		return map[string]string{OwnerLabel: owner}, nil
	}
	return nil, nil
}

// applySet is an application's parent Secret, which lists where its objects may be.
type applySet struct {
	Options
	client            *kube.Client
	parent            *corev1.Secret // nil if there is none
	kinds, namespaces sets.Set[string]
}

func readSet(ctx context.Context, client *kube.Client, options Options) (*applySet, error) {
	s := &applySet{Options: options, client: client}
	parent, err := kube.Retry(ctx, func() (*corev1.Secret, error) {
		return client.CoreV1().Secrets(kube.Namespace).Get(ctx, parentName(s.Owner), metav1.GetOptions{})
	})
	if err == nil {
		s.parent = parent
	} else if !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read what %s had before: %w", s.Owner, err)
	}
	s.kinds, s.namespaces = s.recorded(kindsAnnotation), s.recorded(namespacesAnnotation)
	return s, nil
}

func (s *applySet) recorded(annotation string) sets.Set[string] {
	if s.parent == nil {
		return sets.New[string]()
	}
	return sets.New(strings.Split(s.parent.Annotations[annotation], ",")...).Delete("")
}

// openSet adds the input's kinds and namespaces to the parent before anything is sent,
// so that no object is lost from sight if the run dies.
func (p *Plan) openSet(ctx context.Context) (*applySet, error) {
	s, err := readSet(ctx, p.client, p.Options)
	if err != nil {
		return nil, err
	}
	for _, t := range p.tasks {
		s.kinds.Insert(t.groupKind().String())
		if s.namespaces.Insert(t.GetNamespace()); t.kind == nil && t.GetNamespace() == "" {
			s.namespaces.Insert(p.Namespace, t.ChartNamespace) // where it will go if its kind has namespaces
		}
	}
	return s, s.save(ctx)
}

func (s *applySet) save(ctx context.Context) (err error) {
	s.namespaces.Delete("")
	if s.DryRun || s.parent != nil && s.kinds.Equal(s.recorded(kindsAnnotation)) && s.namespaces.Equal(s.recorded(namespacesAnnotation)) {
		return nil
	}
	secrets := s.client.CoreV1().Secrets(kube.Namespace)
	kinds, namespaces := strings.Join(sets.List(s.kinds), ","), strings.Join(sets.List(s.namespaces), ",")
	if s.parent == nil {
		parent := &corev1.Secret{ObjectMeta: kube.OwnMeta(parentName(s.Owner), SetComponent)}
		parent.Labels[OwnerLabel], parent.Labels[idLabel] = s.Owner, setID(s.Owner)
		parent.Annotations = map[string]string{toolingAnnotation: "skerry/v1", kindsAnnotation: kinds, namespacesAnnotation: namespaces}
		if _, err = s.client.EnsureNamespace(ctx); err == nil {
			s.parent, err = kube.Ensure(ctx, secrets, parent)
		}
	} else {
		s.parent, err = kube.Merge(ctx, secrets, s.parent.Name, kube.Change[struct{}]{Metadata: kube.Metadata{
			ResourceVersion: s.parent.ResourceVersion,
			Annotations:     map[string]*string{kindsAnnotation: &kinds, namespacesAnnotation: &namespaces},
		}})
	}
	if apierrors.IsConflict(err) {
		return fmt.Errorf("someone else is changing %s at the same time\nrun again when they are done", s.Owner)
	}
	if err != nil {
		return fmt.Errorf("record what %s has: %w", s.Owner, err)
	}
	return nil
}
