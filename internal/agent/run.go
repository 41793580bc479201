package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/internal/agent/host"
	"skerry.dev/skerry/internal/agent/mirror"
	"skerry.dev/skerry/internal/agent/store"
	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/loader"
	"skerry.dev/skerry/internal/oci"
)

// controlSocket is in the container's own file system, where only exec reaches it.
const controlSocket = "/agent.sock"

// reconfigureEvery restores hosts.toml files that another tool rewrote, as k3s does when it starts.
const reconfigureEvery = time.Minute

func openNode(ctx context.Context) (*node, error) {
	root := host.Root(hostMount)
	var tried []string
	for _, runtime := range root.Runtimes(os.Getenv(envSocket)) {
		images, err := store.Open(ctx, root.Path(runtime.Socket), os.Getenv(envPodUID))
		if err == nil {
			return &node{store: images, runtime: runtime, hosts: mirror.Hosts(root.Path(runtime.HostsDir))}, nil
		}
		tried = append(tried, fmt.Sprintf(" (%s: %v)", runtime.Socket, err))
	}
	return nil, fmt.Errorf("cannot find the kubelet's containerd%s\nname its socket with --containerd-socket", strings.Join(tried, ""))
}

// Run is the DaemonSet's process. It serves the mirror and the protocol, and keeps the images, until ctx ends.
func Run(ctx context.Context) error {
	n, err := openNode(ctx)
	if err != nil {
		return err
	}
	defer n.store.Close()
	var pulls net.Listener
	if n.mirror, pulls, err = mirror.Listen(ctx, n.store, n.hosts); err != nil {
		return err
	}
	control, err := new(net.ListenConfig).Listen(ctx, "unix", controlSocket)
	if err != nil {
		return err
	}
	slog.Info("serving", "containerd", n.runtime.Socket, "hosts", n.runtime.HostsDir, "mirror", pulls.Addr())
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return serve(running, n.server(), control) })
	group.Go(func() error {
		return serve(running, &http.Server{Handler: n.mirror, ReadHeaderTimeout: time.Minute}, pulls)
	})
	group.Go(func() error {
		n.store.Keep(running, n.mirror.Doubt)
		return nil
	})
	group.Go(func() error {
		for tick := time.Tick(reconfigureEvery); running.Err() == nil; {
			if err := n.mirror.Configure(running, registry); err != nil {
				slog.Error("cannot set the mirror", "error", err)
			}
			select {
			case <-tick:
			case <-running.Done():
			}
		}
		return nil
	})
	return group.Wait()
}

func serve(ctx context.Context, server *http.Server, listener net.Listener) error {
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Bootstrap is the process that a loader starts. It serves the protocol on its streams until they close.
// First it rebuilds its own layer from the files that the loader wrote, so that the layer need not travel twice.
func Bootstrap(ctx context.Context, layer oci.Descriptor, in io.Reader, out io.Writer) error {
	n, err := openNode(ctx)
	if err != nil {
		return err
	}
	defer n.store.Close()
	if files, err := loader.Unpacked(loader.Dir); err == nil {
		if own, err := files.Blob(ctx, layer); err == nil {
			_ = n.store.Put(ctx, layer, 0, own) // if this fails, the operator's side finds it missing and sends it
			own.Close()
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	near, far := net.Pipe()
	go func() {
		relay(far, in, out)
		stop()
	}()
	return serve(ctx, n.server(), &singleListener{conn: near, closed: make(chan struct{})})
}

// Connect joins its streams to the agent that runs in the same container.
func Connect(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for backoff := (kube.Backoff{Max: 200 * time.Millisecond}); ; { // the agent may be just starting
		conn, err := new(net.Dialer).DialContext(ctx, "unix", controlSocket)
		if err == nil {
			relay(conn, in, out)
			return nil
		}
		if backoff.Wait(ctx, nil) != nil {
			return fmt.Errorf("the agent is not listening: %w", err)
		}
	}
}

// relay returns when either side has closed.
func relay(conn net.Conn, in io.Reader, out io.Writer) {
	go func() {
		_, _ = io.Copy(conn, in)
		conn.Close()
	}()
	_, _ = io.Copy(out, conn)
}

// singleListener hands out one connection.
type singleListener struct {
	conn     net.Conn
	accepted bool
	closed   chan struct{}
	once     sync.Once
}

func (l *singleListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

func (l *singleListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *singleListener) Addr() net.Addr { return l.conn.LocalAddr() }
