package store

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	leasesapi "github.com/containerd/containerd/api/services/leases/v1"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/oci"
)

// Labels of the leases. They are stored on nodes, so later versions must go on reading them.
const (
	labelOwner     = "skerry.dev/lease"
	labelName      = "skerry.dev/name"
	labelDigest    = "skerry.dev/digest"
	labelMediaType = "skerry.dev/media-type"
	labelSize      = "skerry.dev/size"
	labelFound     = "skerry.dev/found"  // "pinned" or "unpinned" if the node had the image before we came
	labelSystem    = "skerry.dev/system" // set on the images of Kubernetes itself
)

// labelPinned keeps the kubelet's image collection away, from containerd 1.6.22 on.
const labelPinned = "io.cri-containerd.pinned"

// Platform is this node's.
var Platform = oci.Linux(runtime.GOARCH)

// Held is a name that was delivered.
type Held struct {
	Name   string
	Target oci.Descriptor
	Found  string // see labelFound
	System bool
	lease  string
	since  time.Time
}

// Held lists the delivered names.
func (s *Store) Held(ctx context.Context) ([]Held, error) {
	list, err := s.leases.List(ctx, &leasesapi.ListRequest{Filters: []string{fmt.Sprintf("labels.%q", labelName)}})
	if err != nil {
		return nil, plain(err)
	}
	var held []Held
	for _, lease := range list.Leases {
		size, _ := strconv.ParseInt(lease.Labels[labelSize], 10, 64)
		held = append(held, Held{
			Name: lease.Labels[labelName], Found: lease.Labels[labelFound], System: lease.Labels[labelSystem] != "", lease: lease.ID, since: lease.CreatedAt.AsTime(),
			Target: oci.Descriptor{MediaType: lease.Labels[labelMediaType], Digest: digest.Digest(lease.Labels[labelDigest]), Size: size},
		})
	}
	// A crash while a tag moved can leave two leases for it. The newer one counts.
	slices.SortFunc(held, func(a, b Held) int {
		if a.Name != b.Name {
			return strings.Compare(a.Name, b.Name)
		}
		return b.since.Compare(a.since)
	})
	return slices.CompactFunc(held, func(a, b Held) bool { return a.Name == b.Name }), nil
}

// Records returns the digest that each of containerd's image names stands for now.
func (s *Store) Records(ctx context.Context) (map[string]digest.Digest, error) {
	list, err := s.images.List(ctx, &imagesapi.ListImagesRequest{})
	records := map[string]digest.Digest{}
	for _, image := range list.GetImages() {
		records[image.Name] = digest.Digest(image.Target.Digest)
	}
	return records, plain(err)
}

func (s *Store) variant(ctx context.Context, target oci.Descriptor) (oci.Variant, error) {
	return oci.Image{Target: target, Store: s}.Select(ctx, Platform)
}

// Commit gives a name to an image whose blobs are all here. The name appears only once the image is
// unpacked and can run. The image is also held under its digest, so it stays when its tag moves on.
func (s *Store) Commit(ctx context.Context, name string, target oci.Descriptor, system bool) error {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return err
	}
	v, err := s.variant(ctx, target)
	if err != nil {
		return err
	}
	for _, d := range v.Blobs() {
		if complete, _, err := s.Have(ctx, d); !complete {
			return errors.Join(fmt.Errorf("%w: %s", oci.ErrAbsent, d.Digest), err)
		}
	}
	leased, err := s.transfer(ctx)
	if err != nil {
		return err
	}
	if err := s.unpack(leased, v); err != nil {
		return err
	}
	if err := s.link(ctx, v); err != nil {
		return err
	}
	s.names.Lock()
	defer s.names.Unlock()
	for _, name := range slices.Compact([]string{ref.Name() + "@" + target.Digest.String(), ref.String()}) {
		if err := s.hold(ctx, name, target, v, system); err != nil {
			return err
		}
	}
	return s.awaitKubeletView(ctx, ref.String(), v)
}

func (s *Store) hold(ctx context.Context, name string, target oci.Descriptor, v oci.Variant, system bool) error {
	labels := map[string]string{
		labelOwner: "true", labelName: name,
		labelDigest: target.Digest.String(), labelMediaType: target.MediaType, labelSize: strconv.FormatInt(target.Size, 10),
	}
	earlier, err := s.leases.List(ctx, &leasesapi.ListRequest{Filters: []string{fmt.Sprintf("labels.%q==%q", labelName, name)}})
	if err != nil {
		return plain(err)
	}
	if before, err := s.images.Get(ctx, &imagesapi.GetImageRequest{Name: name}); err == nil && len(earlier.Leases) == 0 {
		if labels[labelFound] = "unpinned"; before.Image.Labels[labelPinned] != "" {
			labels[labelFound] = "pinned"
		}
	}
	for _, lease := range earlier.Leases {
		labels[labelFound], system = lease.Labels[labelFound], system || lease.Labels[labelSystem] != ""
	}
	id := "skerry-" + digest.FromString(name + " " + target.Digest.String()).Encoded()[:32]
	if system {
		id, labels[labelSystem] = id+"-system", "true"
	}
	if _, err := s.leases.Create(ctx, &leasesapi.CreateRequest{ID: id, Labels: labels}); except(codes.AlreadyExists, err) != nil {
		return plain(err)
	}
	if err := s.publish(ctx, Held{Name: name, Target: target, lease: id}, v); err != nil {
		return err
	}
	for _, lease := range earlier.Leases {
		if lease.ID != id {
			if _, err := s.leases.Delete(ctx, &leasesapi.DeleteRequest{ID: lease.ID}); err != nil {
				return plain(err)
			}
		}
	}
	return nil
}

// publish fills the lease and writes the image record. Every blob is leased itself, because
// a runtime that discards unpacked layers cuts the links to them.
func (s *Store) publish(ctx context.Context, h Held, v oci.Variant) error {
	var resources []*leasesapi.Resource
	for _, d := range v.Blobs() {
		resources = append(resources, &leasesapi.Resource{Type: "content", ID: d.Digest.String()})
	}
	if len(v.Layers) > 0 {
		resources = append(resources, &leasesapi.Resource{Type: "snapshots/" + s.snapshotter, ID: identity.ChainID(v.DiffIDs).String()})
	}
	for _, resource := range resources {
		if _, err := s.leases.AddResource(ctx, &leasesapi.AddResourceRequest{ID: h.lease, Resource: resource}); err != nil {
			return plain(err)
		}
	}
	image := &imagesapi.Image{Name: h.Name, Target: toProto(h.Target), Labels: map[string]string{labelPinned: "pinned"}}
	_, err := s.images.Create(ctx, &imagesapi.CreateImageRequest{Image: image})
	if status.Code(err) == codes.AlreadyExists {
		mask := labelMask(image.Labels)
		mask.Paths = append(mask.Paths, "target")
		_, err = s.images.Update(ctx, &imagesapi.UpdateImageRequest{Image: image, UpdateMask: mask})
	}
	return plain(err)
}

// awaitKubeletView waits for the CRI plugin, which learns of a new record a moment later and tells nobody.
func (s *Store) awaitKubeletView(ctx context.Context, name string, v oci.Variant) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for backoff := new(kube.Backoff); ; {
		seen, _ := s.cri.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
		if seen.GetImage().GetId() == v.Config.Digest.String() {
			return nil
		}
		if backoff.Wait(ctx, nil) != nil {
			return errors.New("containerd has the image, but does not show it to the kubelet; see containerd's log")
		}
	}
}

// RemoveAll takes out everything that was delivered, and what unfinished transfers left. Kubernetes's own images stay.
func (s *Store) RemoveAll(ctx context.Context) error {
	s.names.Lock()
	defer s.names.Unlock()
	held, err := s.Held(ctx)
	if err != nil {
		return err
	}
	if err := s.unname(ctx, slices.DeleteFunc(held, func(h Held) bool { return h.System })); err != nil {
		return err
	}
	return s.dropLeases(ctx, func(lease *leasesapi.Lease) bool { return lease.Labels[labelSystem] == "" })
}

// Release takes out the names that unwanted accepts, and returns them.
func (s *Store) Release(ctx context.Context, unwanted func(Held) bool) ([]Held, error) {
	s.names.Lock()
	defer s.names.Unlock()
	held, err := s.Held(ctx)
	if held = slices.DeleteFunc(held, func(h Held) bool { return !unwanted(h) }); err != nil || len(held) == 0 {
		return nil, err
	}
	if err := s.unname(ctx, held); err != nil {
		return nil, err
	}
	return held, s.dropLeases(ctx, func(lease *leasesapi.Lease) bool {
		return slices.ContainsFunc(held, func(h Held) bool { return h.Name == lease.Labels[labelName] })
	})
}

// unname deletes containerd's records. An image that the node had before stays, as it was pinned then.
func (s *Store) unname(ctx context.Context, held []Held) (err error) {
	ours := map[digest.Digest]bool{}
	for _, h := range held {
		switch ours[h.Target.Digest] = true; h.Found {
		case "":
			_, err = s.images.Delete(ctx, &imagesapi.DeleteImageRequest{Name: h.Name})
		case "unpinned":
			_, err = s.images.Update(ctx, &imagesapi.UpdateImageRequest{Image: &imagesapi.Image{Name: h.Name}, UpdateMask: labelMask(map[string]string{labelPinned: ""})})
		}
		if err := except(codes.NotFound, err); err != nil {
			return err
		}
	}
	return s.removeBareIDs(ctx, ours)
}

// dropLeases returns when containerd has collected what only those leases held.
func (s *Store) dropLeases(ctx context.Context, match func(*leasesapi.Lease) bool) error {
	list, err := s.leases.List(ctx, &leasesapi.ListRequest{Filters: []string{fmt.Sprintf("labels.%q", labelOwner)}})
	leases := slices.DeleteFunc(list.GetLeases(), func(lease *leasesapi.Lease) bool { return !match(lease) })
	for i, lease := range leases {
		if _, err := s.leases.Delete(ctx, &leasesapi.DeleteRequest{ID: lease.ID, Sync: i == len(leases)-1}); except(codes.NotFound, err) != nil {
			return plain(err)
		}
	}
	return plain(err)
}

// removeBareIDs deletes the sha256: records that the CRI plugin added to our images, where no other name is left.
func (s *Store) removeBareIDs(ctx context.Context, ours map[digest.Digest]bool) error {
	records, err := s.Records(ctx)
	for name, target := range records {
		if !strings.HasPrefix(name, "sha256:") {
			delete(ours, target)
		}
	}
	for name, target := range records {
		if ours[target] {
			_, deleteErr := s.images.Delete(ctx, &imagesapi.DeleteImageRequest{Name: name})
			err = errors.Join(err, except(codes.NotFound, deleteErr))
		}
	}
	return err
}
