package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
)

// Right is permission for some verbs on a resource, such as "pods/exec".
type Right struct {
	Verbs           string // separated by spaces
	Group, Resource string
	Namespace       string // empty for the whole cluster
	Name            string // empty for every object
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
							Verb: verb, Group: right.Group, Resource: resource, Subresource: subresource, Namespace: right.Namespace, Name: right.Name,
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

// Rule is the right as RBAC spells it.
func (r Right) Rule() rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{Verbs: strings.Fields(r.Verbs), APIGroups: []string{r.Group}, Resources: []string{r.Resource}}
	if r.Name != "" {
		rule.ResourceNames = []string{r.Name}
	}
	return rule
}

// AccountRights are what it takes to make the objects of Account, beside holding the rights that they give.
var AccountRights = []Right{
	{Verbs: "get list create patch", Resource: "serviceaccounts", Namespace: Namespace},
	{Verbs: "get list create patch", Group: rbacv1.GroupName, Resource: "roles", Namespace: Namespace},
	{Verbs: "get list create patch", Group: rbacv1.GroupName, Resource: "rolebindings", Namespace: Namespace},
	{Verbs: "get list create patch", Group: rbacv1.GroupName, Resource: "clusterroles"},
	{Verbs: "get list create patch", Group: rbacv1.GroupName, Resource: "clusterrolebindings"},
}

// Account returns a ServiceAccount in Skerry's namespace, and the roles that give it the rights.
// A right with a namespace holds in Skerry's own.
func Account(name, component string, rights ...Right) []kruntime.Object {
	kind := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	inside, everywhere := OwnMeta(name, component), OwnClusterMeta(name, component)
	role, clusterRole := &rbacv1.Role{TypeMeta: kind("Role"), ObjectMeta: inside}, &rbacv1.ClusterRole{TypeMeta: kind("ClusterRole"), ObjectMeta: everywhere}
	for _, right := range rights {
		if right.Namespace == "" {
			clusterRole.Rules = append(clusterRole.Rules, right.Rule())
		} else {
			role.Rules = append(role.Rules, right.Rule())
		}
	}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace, Name: name}}
	to := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
	}
	objects := []kruntime.Object{&corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: inside}}
	if role.Rules != nil {
		objects = append(objects, role, &rbacv1.RoleBinding{TypeMeta: kind("RoleBinding"), ObjectMeta: inside, Subjects: subjects, RoleRef: to("Role")})
	}
	if clusterRole.Rules != nil {
		objects = append(objects, clusterRole,
			&rbacv1.ClusterRoleBinding{TypeMeta: kind("ClusterRoleBinding"), ObjectMeta: everywhere, Subjects: subjects, RoleRef: to("ClusterRole")})
	}
	return objects
}

// RemoveAccount deletes what Account describes. The rights go first.
func (c *Client) RemoveAccount(ctx context.Context, name string) error {
	rbac := c.RbacV1()
	return DeleteEach(ctx, name, rbac.ClusterRoleBindings(), rbac.ClusterRoles(), rbac.RoleBindings(Namespace), rbac.Roles(Namespace), c.CoreV1().ServiceAccounts(Namespace))
}
