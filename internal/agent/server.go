package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/opencontainers/go-digest"

	"skerry.dev/skerry/internal/agent/host"
	"skerry.dev/skerry/internal/agent/mirror"
	"skerry.dev/skerry/internal/agent/store"
	"skerry.dev/skerry/internal/oci"
)

// node answers the protocol for one node.
type node struct {
	store   *store.Store
	runtime host.Runtime
	hosts   mirror.Hosts
	mirror  *mirror.Mirror // nil in a loader pod
}

func (n *node) server() *http.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /v1/images", answer(n.images))
	mux.Handle("POST /v1/have", answer(n.have))
	mux.Handle("PUT /v1/blobs/{digest}", handler(n.put))
	mux.Handle("GET /v1/blobs/{digest}", handler(n.get))
	mux.Handle("POST /v1/commit", answer(n.commit))
	mux.Handle("POST /v1/mirror", answer(n.checkMirror))
	mux.Handle("POST /v1/remove", answer(n.remove))
	const window = 4<<20 - 1
	return &http.Server{
		Handler:           mux,
		Protocols:         unencryptedHTTP2(),
		ReadHeaderTimeout: time.Minute,
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerConnection: window, MaxReceiveBufferPerStream: window,
			// An operator who vanished must not keep a blob's lock.
			SendPingTimeout: 15 * time.Second, PingTimeout: 45 * time.Second,
		},
	}
}

type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); errors.Is(err, oci.ErrAbsent) {
		http.Error(w, err.Error(), http.StatusGone) // 404 is left to mean a request that this version lacks
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func answer[In, Out any](f func(context.Context, In) (Out, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var in In
		if err := json.NewDecoder(io.LimitReader(r.Body, oci.MaxDocument)).Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		out, err := f(r.Context(), in)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(out)
	}
}

func (n *node) images(ctx context.Context, _ none) ([]Image, error) {
	held, err := n.store.Held(ctx)
	if err != nil {
		return nil, err
	}
	records, err := n.store.Records(ctx)
	images := make([]Image, len(held))
	for i, h := range held {
		images[i] = Image{Name: h.Name, Target: h.Target, Present: records[h.Name] == h.Target.Digest, Found: h.Found != ""}
	}
	return images, err
}

func (n *node) have(ctx context.Context, blobs []oci.Descriptor) ([]Missing, error) {
	var missing []Missing
	for _, d := range blobs {
		complete, offset, err := n.store.Have(ctx, d)
		if err != nil {
			return nil, err
		}
		if !complete {
			missing = append(missing, Missing{Digest: d.Digest, Offset: offset})
		}
	}
	return missing, nil
}

func (n *node) put(_ http.ResponseWriter, r *http.Request) error {
	d, digestErr := digest.Parse(r.PathValue("digest"))
	size, sizeErr := strconv.ParseUint(r.URL.Query().Get("size"), 10, 63)
	offset, offsetErr := strconv.ParseUint(r.URL.Query().Get("offset"), 10, 63)
	if err := errors.Join(digestErr, sizeErr, offsetErr); err != nil {
		return err
	}
	return n.store.Put(r.Context(), oci.Descriptor{Digest: d, Size: int64(size)}, int64(offset), r.Body)
}

func (n *node) get(w http.ResponseWriter, r *http.Request) error {
	blob, err := n.store.Blob(r.Context(), oci.Descriptor{Digest: digest.Digest(r.PathValue("digest"))})
	if err != nil {
		return err
	}
	defer blob.Close()
	_, _ = io.CopyBuffer(w, blob, make([]byte, 1<<20)) // the reader checks the digest
	return nil
}

func (n *node) commit(ctx context.Context, image Image) (none, error) {
	return none{}, n.store.Commit(ctx, image.Name, image.Target)
}

func (n *node) checkMirror(ctx context.Context, _ none) (Mirror, error) {
	if n.mirror == nil {
		return Mirror{}, errors.New("a loader pod is no mirror")
	}
	if err := n.mirror.Configure(ctx, registry); err != nil {
		return Mirror{Problem: err.Error(), Advice: fmt.Sprintf("make %s writable", n.runtime.HostsDir)}, nil //nolint:nilerr // it is the answer
	}
	if err := n.mirror.Prove(ctx); err != nil {
		return Mirror{Problem: "a trial pull failed: " + err.Error(), Advice: n.runtime.Advice()}, nil //nolint:nilerr // it is the answer
	}
	return Mirror{Working: true}, nil
}

func (n *node) remove(ctx context.Context, _ none) (none, error) {
	if err := n.store.RemoveAll(ctx); err != nil {
		return none{}, err
	}
	if n.mirror != nil {
		return none{}, n.mirror.Withdraw()
	}
	return none{}, n.hosts.RemoveAll()
}
