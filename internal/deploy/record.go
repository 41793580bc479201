package deploy

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"skerry.dev/skerry/internal/apply"
	"skerry.dev/skerry/internal/catalog"
	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/manifest"
	"skerry.dev/skerry/internal/oci"
	"skerry.dev/skerry/internal/push"
	"skerry.dev/skerry/internal/yamlfile"
)

// RecordFormat is the version of the records in the cluster.
const RecordFormat = 1

const (
	keptRevisions = 10
	partSize      = 900 << 10 // a Secret holds 1 MiB

	recordComponent  = "record"
	objectsComponent = "record-objects"
	revisionLabel    = "skerry.dev/revision"
)

// What it takes to read the records, to keep them, and to remove an application beside its own objects.
var (
	HistoryRight = kube.Right{Verbs: "list", Resource: "secrets", Namespace: kube.Namespace}
	RecordRights = []kube.Right{kube.NamespaceRight("get"), {Verbs: "get list create update patch", Resource: "secrets", Namespace: kube.Namespace}, forgetRight}
	RemoveRights = []kube.Right{
		{Verbs: "get list patch", Resource: "secrets", Namespace: kube.Namespace}, forgetRight, catalog.Right("get update"),
		{Verbs: "list watch", Resource: "namespaces"}, apply.ClaimsRight,
	}
	forgetRight = kube.Right{Verbs: "delete deletecollection", Resource: "secrets", Namespace: kube.Namespace}
)

// Status is how a revision ended.
type Status string

// A revision stays Pending if its run was killed.
const (
	Pending Status = "pending"
	Healthy Status = "healthy" // every object became ready
	Applied Status = "applied" // with --wait=false
	Failed  Status = "failed"
)

// Record is what a deploy leaves in the cluster. It is a Secret, and its objects are in further Secrets.
type Record struct {
	Format     int           `json:"format"`
	WrittenBy  string        `json:"writtenBy"`
	Name       string        `json:"name"`
	Revision   int           `json:"revision"`
	Version    string        `json:"version,omitempty"`
	Bundle     digest.Digest `json:"bundle"`
	Namespace  string        `json:"namespace"` // for objects that name none
	Who        string        `json:"who"`
	When       time.Time     `json:"when"`
	Status     Status        `json:"status"`
	RollbackOf int           `json:"rollbackOf,omitempty"`
	Images     []Image       `json:"images"`
	// NodeSelector says where the images are wanted.
	NodeSelector string `json:"nodeSelector,omitempty"`
	// Registry is where the objects were pointed, if the images were not delivered.
	Registry push.Place `json:"registry,omitempty"`
	Charts   []string   `json:"charts,omitempty"`
	Objects  int        `json:"objects"`
	Parts    int        `json:"parts"`

	// values are the site's own, by chart. They may be secret, so they are stored apart from what is shown.
	values map[string]manifest.Values
}

// Image is a name and what it stood for.
type Image struct {
	Name      string         `json:"name"`
	Target    oci.Descriptor `json:"target"`
	Placement string         `json:"placement,omitempty"`
}

func (r Record) landed() bool { return r.Status == Healthy || r.Status == Applied }

type storedObject struct {
	At             yamlfile.Position          `json:"at"`
	ChartNamespace string                     `json:"chartNamespace,omitempty"`
	Object         *unstructured.Unstructured `json:"object"`
}

// records reads and writes the records of a cluster.
type records struct{ client *kube.Client }

func (r Record) meta(component, suffix string) metav1.ObjectMeta {
	meta := kube.OwnMeta(fmt.Sprintf("skerry-record.%s.%d%s", r.Name, r.Revision, suffix), component)
	meta.Labels[apply.OwnerLabel], meta.Labels[revisionLabel] = r.Name, strconv.Itoa(r.Revision)
	return meta
}

func (r Record) partMeta(part int) metav1.ObjectMeta {
	return r.meta(objectsComponent, fmt.Sprintf(".objects%d", part))
}

// everyName asks History for all applications. No application can have it.
const everyName = "\x00"

// History returns the records of one application, oldest first.
func History(ctx context.Context, client *kube.Client, name string) ([]Record, error) {
	selector := kube.ComponentLabel + "=" + recordComponent
	secrets, err := kube.Retry(ctx, func() (*corev1.SecretList, error) {
		return client.CoreV1().Secrets(kube.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	})
	if err != nil {
		return nil, fmt.Errorf("read the records: %w", err)
	}
	history := []Record{}
	for _, secret := range secrets.Items {
		if name != everyName && secret.Labels[apply.OwnerLabel] != name {
			continue
		}
		var r Record
		err := cmp.Or(json.Unmarshal(secret.Data["record"], &r), json.Unmarshal(secret.Data["values"], &r.values))
		if r.Format > RecordFormat {
			return nil, fmt.Errorf("the record %s has format %d, and this skerry reads up to %d\nuse skerry %s or later", secret.Name, r.Format, RecordFormat, r.WrittenBy)
		}
		if err != nil {
			return nil, fmt.Errorf("the record %s is damaged: %w\ndelete it with `kubectl -n %s delete secret %[1]s`", secret.Name, err, kube.Namespace)
		}
		history = append(history, r)
	}
	slices.SortFunc(history, func(a, b Record) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Revision-b.Revision) })
	return history, nil
}

func (r Record) secret() (*corev1.Secret, error) {
	record, err := json.Marshal(r)
	values, valuesErr := json.Marshal(r.values)
	return &corev1.Secret{ObjectMeta: r.meta(recordComponent, ""), Data: map[string][]byte{"record": record, "values": values}}, cmp.Or(err, valuesErr)
}

// put creates a Secret, or replaces it if replace is set.
func (rs records) put(ctx context.Context, secret *corev1.Secret, replace bool) error {
	secrets := rs.client.CoreV1().Secrets(kube.Namespace)
	_, err := kube.Retry(ctx, func() (*corev1.Secret, error) {
		if replace {
			if updated, err := secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: kube.FieldManager}); !apierrors.IsNotFound(err) {
				return updated, err
			}
		}
		created, err := secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: kube.FieldManager})
		if apierrors.IsAlreadyExists(err) { // ours, if the reply to an earlier attempt was lost
			if found, getErr := secrets.Get(ctx, secret.Name, metav1.GetOptions{}); getErr == nil && bytes.Equal(found.Data["record"], secret.Data["record"]) {
				return found, nil
			}
		}
		return created, err
	})
	return err
}

// begin stores a pending record with its objects. Hooks are left out: they run once, and no rollback repeats them.
func (rs records) begin(ctx context.Context, r *Record, objects []manifest.Object, resumed bool) error {
	var body bytes.Buffer
	zipped := gzip.NewWriter(&body)
	encoder := json.NewEncoder(zipped)
	r.Objects = 0
	for _, object := range objects {
		if object.Hook == nil {
			if err := encoder.Encode(storedObject{object.At, object.ChartNamespace, object.Unstructured}); err != nil {
				return err
			}
			r.Objects++
		}
	}
	if err := zipped.Close(); err != nil {
		return err
	}
	parts := slices.Collect(slices.Chunk(body.Bytes(), partSize))
	r.Status, r.Parts = Pending, len(parts)
	head, err := r.secret()
	if err != nil {
		return err
	}
	if _, err := rs.client.EnsureNamespace(ctx); err != nil {
		return err
	}
	if err = rs.put(ctx, head, resumed); apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("someone else has just deployed %s\nsee `skerry history %[1]s`, and run again if you still mean to", r.Name)
	}
	for i := 0; err == nil && i < len(parts); i++ {
		err = rs.put(ctx, &corev1.Secret{ObjectMeta: r.partMeta(i), Data: map[string][]byte{"objects": parts[i]}}, true)
	}
	if err != nil {
		return fmt.Errorf("write the record: %w", err)
	}
	return nil
}

// end stores a record's status. It outlives ctx by a little, so that a timeout is recorded too.
func (rs records) end(ctx context.Context, r Record) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	head, err := r.secret()
	if err == nil {
		err = rs.put(ctx, head, true)
	}
	if err != nil {
		return fmt.Errorf("write the record: %w", err)
	}
	return nil
}

func (rs records) objects(ctx context.Context, r Record) ([]manifest.Object, error) {
	var body bytes.Buffer
	damaged := func(err error) error { return fmt.Errorf("read revision %d of %s: %w", r.Revision, r.Name, err) }
	for part := range r.Parts {
		secret, err := kube.Retry(ctx, func() (*corev1.Secret, error) {
			return rs.client.CoreV1().Secrets(kube.Namespace).Get(ctx, r.partMeta(part).Name, metav1.GetOptions{})
		})
		if err != nil {
			return nil, damaged(err)
		}
		body.Write(secret.Data["objects"])
	}
	unzipped, err := gzip.NewReader(&body)
	if err != nil {
		return nil, damaged(err)
	}
	objects, decoder := make([]manifest.Object, r.Objects), json.NewDecoder(unzipped)
	for i := range objects {
		var stored storedObject
		if err := decoder.Decode(&stored); err != nil {
			return nil, damaged(err)
		}
		objects[i] = manifest.Object{Unstructured: stored.Object, At: stored.At, ChartNamespace: stored.ChartNamespace}
	}
	return objects, nil
}

// forget deletes a record. Its head goes last, so that a run that dies leaves nothing unlisted.
func (rs records) forget(ctx context.Context, r Record) error {
	secrets := rs.client.CoreV1().Secrets(kube.Namespace)
	parts := fmt.Sprintf("%s=%s,%s=%s,%s=%d", kube.ComponentLabel, objectsComponent, apply.OwnerLabel, r.Name, revisionLabel, r.Revision)
	err := kube.Delete(ctx, func() error {
		return secrets.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: parts})
	})
	if err != nil {
		return err
	}
	return kube.Delete(ctx, func() error { return secrets.Delete(ctx, r.meta(recordComponent, "").Name, metav1.DeleteOptions{}) })
}

// expired returns the records beyond the newest few. The last healthy one is never among them,
// nor the last that landed, whose values the next deploy starts from.
func expired(history []Record) []Record {
	healthy, landed := last(history, func(r Record) bool { return r.Status == Healthy }), last(history, Record.landed)
	return slices.DeleteFunc(slices.Clone(history[:max(len(history)-keptRevisions, 0)]), func(r Record) bool {
		return r.Revision == healthy.Revision || r.Revision == landed.Revision
	})
}

// last returns the newest record that matches, or one with revision 0.
func last(history []Record, match func(Record) bool) Record {
	for _, r := range slices.Backward(history) {
		if match == nil || match(r) {
			return r
		}
	}
	return Record{}
}
