package inject

import (
	"cmp"
	"context"
	"errors"

	"skerry.dev/skerry/internal/agent"
	"skerry.dev/skerry/internal/event"
)

// deliver sends the missing blobs.
func (v *visit) deliver(ctx context.Context, client *agent.Client, parcels []agent.Parcel, isAgent bool) error {
	shipment, err := client.Lacking(ctx, parcels)
	if err != nil || len(shipment.Parcels) == 0 {
		return err
	}
	meter := v.Events.Meter(v.node.Name, "sending "+event.Count(len(shipment.Parcels), "image"), shipment.Bytes)
	return client.Deliver(ctx, shipment, func(ctx context.Context, t agent.Transfer) error {
		counter := &v.agentBytes
		if !isAgent {
			counter = &v.bytes
			v.blobs.Add(1)
		}
		return client.Upload(ctx, t, func(n int64) {
			counter.Add(n)
			meter.Add(n)
		})
	}, func() { v.Events.Waitf(ctx, v.node.Name, "unpacking") })
}

// estimate counts what deliver would send. Without an agent to ask, that is everything.
func (v *visit) estimate(ctx context.Context, parcels []agent.Parcel) error {
	count := func(s agent.Shipment) {
		v.blobs.Store(s.Blobs)
		v.bytes.Store(s.Bytes)
	}
	pod := v.runningAgent(v.node.Name)
	if program, _ := v.build.Program(arch(v.node)); pod == nil || !v.build.Describes(pod.Annotations) {
		v.agentBytes.Store(program.Layer.Size)
	}
	if pod != nil {
		return v.withAgent(ctx, func(client *agent.Client) error {
			shipment, err := client.Lacking(ctx, parcels)
			count(shipment)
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
	count(agent.Everything(parcels))
	return nil
}
