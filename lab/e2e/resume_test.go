package e2e

import (
	"crypto/rand"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"skerry.dev/skerry/internal/imagetest"
	"skerry.dev/skerry/internal/testenv"
)

// cutOnce forwards TCP to the API server, and cuts the first connection that sends more than limit bytes.
func (s *site) cutOnce(limit int64) (flags []string) {
	listener, err := new(net.ListenConfig).Listen(s.t.Context(), "tcp", "127.0.0.1:0")
	testenv.Must(s.t, err)
	s.t.Cleanup(func() { listener.Close() })
	var cut atomic.Bool
	forward := func(client net.Conn) {
		defer client.Close()
		server, err := new(net.Dialer).DialContext(s.t.Context(), "tcp", strings.TrimPrefix(s.Config.Host, "https://"))
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		if _, err := io.CopyN(server, client, limit); err == nil && cut.Swap(true) {
			_, _ = io.Copy(server, client)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	return []string{"--server=https://" + listener.Addr().String(), "--tls-server-name=kubernetes"}
}

func TestABrokenStreamResumesAtItsOffset(t *testing.T) {
	s := enter(t)
	const size = 60 << 20
	const host2 = "--node-selector=kubernetes.io/hostname=host2"
	s.inject(s.busybox(), host2) // so that the agent's own upload is not the one that is cut
	noise := make([]byte, size)
	rand.Read(noise)
	archive := filepath.Join(t.TempDir(), "large.tar")
	testenv.Must(t, imagetest.WriteArchive(archive, "example.com/large:1", s.sleeper(imagetest.File{Path: "noise", Data: noise})))

	result, run := s.inject(append(s.cutOnce(size*3/4), archive, host2)...)
	run.Says("the stream broke, resuming")
	// Starting again would send 1.75 times the size.
	if sent := result.Nodes[0].Bytes; sent < size || sent > size*5/4 {
		t.Errorf("sent %d bytes for an image of about %d", sent, size)
	}
	s.runs("example.com/large:1", "Never", "host2")
}
