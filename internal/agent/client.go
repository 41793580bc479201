package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/oci"
)

// Client speaks to one agent. It can have many requests in flight.
type Client struct {
	stream *kube.Stream
	conn   *http.ClientConn
}

// LinkError means that the stream to an agent failed. A new stream may do better.
type LinkError struct{ Err error }

func (e *LinkError) Error() string { return e.Err.Error() }
func (e *LinkError) Unwrap() error { return e.Err }

// NewClient takes over a stream that leads to an agent. A stream that falls silent is given up in half a minute.
func NewClient(ctx context.Context, stream *kube.Stream) (*Client, error) {
	transport := &http.Transport{
		Protocols:   unencryptedHTTP2(),
		HTTP2:       &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 20 * time.Second, WriteByteTimeout: 30 * time.Second},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return stream, nil },
	}
	conn, err := transport.NewClientConn(ctx, "http", "agent:80")
	if err != nil {
		err = stream.Explain(err)
		stream.Close()
		return nil, &LinkError{err}
	}
	return &Client{stream: stream, conn: conn}, nil
}

// Close hangs up.
func (c *Client) Close() {
	c.stream.Close()
	c.conn.Close()
}

func (c *Client) do(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://agent/v1/"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.conn.RoundTrip(request)
	if _, damaged := errors.AsType[*oci.MismatchError](err); damaged {
		return nil, err
	} else if err != nil {
		return nil, &LinkError{c.stream.Explain(err)}
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	if response.StatusCode == http.StatusGone {
		return nil, fmt.Errorf("%w%s", oci.ErrAbsent, strings.TrimPrefix(strings.TrimSpace(string(text)), oci.ErrAbsent.Error()))
	}
	return nil, errors.New(strings.TrimSpace(string(text)))
}

func call[Out, In any](ctx context.Context, c *Client, method, path string, in In) (out Out, err error) {
	data, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	body, err := c.do(ctx, method, path, bytes.NewReader(data))
	if err != nil {
		return out, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&out); err != nil {
		return out, &LinkError{c.stream.Explain(err)}
	}
	return out, nil
}

type none = struct{}

// Images lists the delivered names.
func (c *Client) Images(ctx context.Context) ([]Image, error) {
	return call[[]Image](ctx, c, http.MethodGet, "images", none{})
}

// Have returns those of blobs that the node lacks.
func (c *Client) Have(ctx context.Context, blobs []oci.Descriptor) ([]Missing, error) {
	return call[[]Missing](ctx, c, http.MethodPost, "have", blobs)
}

// Put sends a blob's bytes from offset on.
func (c *Client) Put(ctx context.Context, d oci.Descriptor, offset int64, rest io.Reader) error {
	body, err := c.do(ctx, http.MethodPut, fmt.Sprintf("blobs/%s?size=%d&offset=%d", d.Digest, d.Size, offset), rest)
	if err != nil {
		return err
	}
	return body.Close()
}

// Blob implements oci.Store.
func (c *Client) Blob(ctx context.Context, d oci.Descriptor) (io.ReadCloser, error) {
	return c.do(ctx, http.MethodGet, "blobs/"+d.Digest.String(), nil)
}

// Commit names an image.
func (c *Client) Commit(ctx context.Context, name string, target oci.Descriptor) error {
	_, err := call[none](ctx, c, http.MethodPost, "commit", Image{Name: name, Target: target})
	return err
}

// Mirror sets the mirror up for the delivered names, and reports whether containerd uses it.
func (c *Client) Mirror(ctx context.Context) (Mirror, error) {
	return call[Mirror](ctx, c, http.MethodPost, "mirror", none{})
}

// Remove takes all that Skerry put on the node off it.
func (c *Client) Remove(ctx context.Context) error {
	_, err := call[none](ctx, c, http.MethodPost, "remove", none{})
	return err
}
