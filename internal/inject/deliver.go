package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/internal/agent"
	"skerry.dev/skerry/internal/event"
	"skerry.dev/skerry/internal/oci"
)

// missingBlobs maps each blob that a node lacks to the offset at which it continues.
type missingBlobs map[digest.Digest]int64

// lacking returns the parcels that the node does not have under their names, and the blobs to send for them.
func lacking(ctx context.Context, client *agent.Client, parcels []parcel) ([]parcel, missingBlobs, error) {
	held, err := client.Images(ctx)
	if err != nil {
		return nil, nil, err
	}
	var blobs []oci.Descriptor
	for _, p := range parcels {
		blobs = append(blobs, p.variant.Blobs()...)
	}
	missing, err := client.Have(ctx, blobs)
	offsets := missingBlobs{}
	for _, m := range missing {
		offsets[m.Digest] = m.Offset
	}
	return slices.DeleteFunc(slices.Clone(parcels), func(p parcel) bool {
		whole := !slices.ContainsFunc(p.variant.Blobs(), func(d oci.Descriptor) bool { _, gone := offsets[d.Digest]; return gone })
		return whole && slices.ContainsFunc(held, func(h agent.Image) bool {
			return h.Present && h.Name == p.Name && h.Target.Digest == p.Target.Digest
		})
	}), offsets, err
}

// transfer is the part of a blob that a node lacks.
type transfer struct {
	oci.Descriptor
	store  oci.Store
	offset int64
}

// transfers lists each missing blob once, under the first parcel that needs it.
func transfers(parcels []parcel, offsets missingBlobs) (each [][]transfer, count, bytes int64) {
	each = make([][]transfer, len(parcels))
	seen := map[digest.Digest]bool{}
	for i, p := range parcels {
		for _, d := range p.variant.Blobs() {
			if offset, missing := offsets[d.Digest]; missing && !seen[d.Digest] {
				seen[d.Digest], each[i] = true, append(each[i], transfer{d, p.Store, offset})
				count, bytes = count+1, bytes+d.Size-offset
			}
		}
	}
	return each, count, bytes
}

// deliver sends the missing blobs. One image is unpacked while the next travels.
func (v *visit) deliver(ctx context.Context, client *agent.Client, parcels []parcel, isAgent bool) error {
	parcels, offsets, err := lacking(ctx, client, parcels)
	if err != nil || len(parcels) == 0 {
		return err
	}
	each, _, total := transfers(parcels, offsets)
	meter := v.Events.Meter(v.node.Name, "sending "+event.Count(len(parcels), "image"), total)
	commits, ctx := errgroup.WithContext(ctx)
	commits.SetLimit(parallelBlobs)
	for i, p := range parcels {
		puts, sending := errgroup.WithContext(ctx)
		puts.SetLimit(parallelBlobs)
		for _, t := range each[i] {
			puts.Go(func() error { return v.send(sending, client, t, meter, isAgent) })
		}
		sendErr := puts.Wait()
		commits.Go(func() error {
			err := sendErr
			if err == nil {
				err = client.Commit(ctx, p.Name, p.Target)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", p.Name, err)
			}
			return nil
		})
		if sendErr != nil {
			break
		}
	}
	v.Events.Waitf(ctx, v.node.Name, "unpacking")
	return commits.Wait()
}

type countedReader struct {
	io.Reader
	count func(int64)
}

func (r countedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count(int64(n))
	return n, err
}

func (v *visit) send(ctx context.Context, client *agent.Client, t transfer, meter *event.Meter, isAgent bool) error {
	blob, err := oci.Open(ctx, t.store, t.Descriptor)
	if err != nil {
		return err
	}
	defer blob.Close()
	if _, err := io.CopyN(io.Discard, blob, t.offset); err != nil {
		return err
	}
	counter := &v.agentBytes
	if !isAgent {
		counter = &v.bytes
		v.blobs.Add(1)
	}
	return client.Put(ctx, t.Descriptor, t.offset, countedReader{blob, func(n int64) {
		counter.Add(n)
		meter.Add(n)
	}})
}

// estimate counts what deliver would send. Without an agent to ask, that is everything.
func (v *visit) estimate(ctx context.Context, parcels []parcel) error {
	count := func(parcels []parcel, offsets missingBlobs) {
		_, blobs, bytes := transfers(parcels, offsets)
		v.blobs.Store(blobs)
		v.bytes.Store(bytes)
	}
	pod := v.runningAgent(v.node.Name)
	if program, _ := v.build.Program(arch(v.node)); pod == nil || !v.build.Describes(pod.Annotations) {
		v.agentBytes.Store(program.Layer.Size)
	}
	if pod != nil {
		return v.withAgent(ctx, func(client *agent.Client) error {
			parcels, offsets, err := lacking(ctx, client, parcels)
			count(parcels, offsets)
			return err
		})
	}
	found, err := v.candidates(v.node)
	if err != nil {
		return err
	}
	if why := found[0].unusable(); why != "" {
		return errors.New(why)
	}
	v.result.Donor = cmp.Or(v.Donor, found[0].donors()[0])
	everything := missingBlobs{}
	for _, p := range parcels {
		for _, d := range p.variant.Blobs() {
			everything[d.Digest] = 0
		}
	}
	count(parcels, everything)
	return nil
}
