package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Right is permission for some verbs on a resource, such as "pods/exec".
type Right struct {
	Verbs           string // separated by spaces
	Group, Resource string
	Namespace       string // empty for the whole cluster
}

// Require returns one error that names every right that the user lacks.
func (c *Client) Require(ctx context.Context, job string, rights ...Right) error {
	var group errgroup.Group
	denied := make([][]string, len(rights))
	for i, right := range rights {
		denied[i] = strings.Fields(right.Verbs)
		resource, subresource, _ := strings.Cut(right.Resource, "/")
		for j, verb := range denied[i] {
			group.Go(func() error {
				review, err := Retry(ctx, func() (*authorizationv1.SelfSubjectAccessReview, error) {
					return c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
						Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
							Verb: verb, Group: right.Group, Resource: resource, Subresource: subresource, Namespace: right.Namespace,
						}},
					}, metav1.CreateOptions{})
				})
				if err == nil && review.Status.Allowed {
					denied[i][j] = ""
				}
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("check your rights: %w", err)
	}
	var missing strings.Builder
	for i, right := range rights {
		if verbs := slices.DeleteFunc(denied[i], func(v string) bool { return v == "" }); len(verbs) > 0 {
			fmt.Fprintf(&missing, "  %s %s", strings.Join(verbs, ", "), strings.TrimSuffix(right.Resource+"."+right.Group, "."))
			if right.Namespace != "" {
				missing.WriteString(" in " + right.Namespace)
			}
			missing.WriteString("\n")
		}
	}
	if missing.Len() > 0 {
		return fmt.Errorf("%s needs rights that you lack:\n%sask the cluster's administrator for them, or choose another --context", job, &missing)
	}
	return nil
}
