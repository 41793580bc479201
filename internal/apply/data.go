package apply

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skerry.dev/skerry/internal/kube"
)

// holdsData is true for an object whose deletion can destroy what no manifest brings back.
func holdsData(u *unstructured.Unstructured) bool {
	return slices.Contains([]schema.GroupKind{crdKind, namespaceKind, claimKind, volumeKind}, u.GroupVersionKind().GroupKind()) ||
		text(u, "metadata", "annotations", "helm.sh/resource-policy") == "keep" ||
		u.GetKind() == "StatefulSet" && text(u, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete"
}

// claimOwners returns a test for whether deleting an object would take a claim of the namespace with it,
// as with a database's custom resource. If the claims cannot be read, any custom resource might.
func claimOwners(ctx context.Context, client *kube.Client, namespace string) func(*unstructured.Unstructured) bool {
	claims, err := kube.Retry(ctx, func() (*corev1.PersistentVolumeClaimList, error) {
		return client.CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
	})
	return func(u *unstructured.Unstructured) bool {
		if err != nil {
			return !isBuiltIn(u.GroupVersionKind().Group)
		}
		return u.GetKind() != podKind.Kind && slices.ContainsFunc(claims.Items, func(claim corev1.PersistentVolumeClaim) bool {
			return slices.ContainsFunc(claim.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == u.GetUID() })
		})
	}
}

// reasonsToKeep returns a function that says why a member must not be deleted, or "".
func (s *applySet) reasonsToKeep(ctx context.Context) (func(member) string, error) {
	parents, err := kube.Retry(ctx, func() (*corev1.SecretList, error) {
		return s.client.CoreV1().Secrets(kube.Namespace).List(ctx, metav1.ListOptions{LabelSelector: idLabel + "," + OwnerLabel + "!=" + s.Owner})
	})
	if err != nil {
		return nil, fmt.Errorf("read what other applications use: %w", err)
	}
	var owners lazy[string, func(*unstructured.Unstructured) bool]
	return func(m member) string {
		for _, parent := range parents.Items {
			other := applySet{parent: &parent}
			switch kind := m.GroupVersionKind().GroupKind(); {
			case kind == namespaceKind && other.recorded(namespacesAnnotation).Has(m.GetName()),
				kind == crdKind && other.recorded(kindsAnnotation).Has(definedKind(m.Unstructured).String()):
				return "the application " + parent.Labels[OwnerLabel] + " uses it"
			}
		}
		if !s.PruneData && (holdsData(m.Unstructured) ||
			owners.get(m.GetNamespace(), func() func(*unstructured.Unstructured) bool { return claimOwners(ctx, s.client, m.GetNamespace()) })(m.Unstructured)) {
			return "it may hold data; --prune-data deletes it"
		}
		return ""
	}, nil
}
