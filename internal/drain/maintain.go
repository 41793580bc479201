package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"skerry.dev/skerry/internal/kube"
)

// NodeVariable holds the node's name for the command of --exec. The name is never put into the command's text.
const NodeVariable = "SKERRY_NODE"

// maintenanceAnnotation says how far --exec came on a node, so that the same command carries on and repeats nothing.
const maintenanceAnnotation = "skerry.dev/maintenance"

var pendingTaint = corev1.Taint{Key: "skerry.dev/drain-pending", Effect: corev1.TaintEffectPreferNoSchedule}

type maintenance struct {
	Command string `json:"command"` // a digest: the command may hold a secret
	Step    step   `json:"step"`
	BootID  string `json:"bootID"` // from before the command
}

type step string

const (
	started  step = "started"
	executed step = "executed"
	finished step = "finished"
)

func maintenanceOf(node *corev1.Node) (m maintenance) {
	_ = json.Unmarshal([]byte(node.Annotations[maintenanceAnnotation]), &m) // none is the zero value
	return m
}

// underWay is true for a node that may be down though it still reads Ready.
func (m maintenance) underWay(node *corev1.Node) bool {
	return node.Spec.Unschedulable && (m.Step == started || m.Step == executed)
}

func (m maintenance) store(node *corev1.Node) error {
	encoded, err := json.Marshal(m)
	node.Annotations[maintenanceAnnotation] = string(encoded)
	return err
}

func (r *roll) commandID() string { return digest.FromString(r.Exec).Encoded()[:12] }

// pending returns the chosen nodes, less those that an earlier run of this roll has finished.
func (r *roll) pending() []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(r.chosen), func(node *corev1.Node) bool {
		m := maintenanceOf(node)
		done := r.Exec != "" && m.Command == r.commandID() && m.Step == finished
		if done {
			r.Events.Notef(node.Name, "was finished by an earlier run of this command")
		}
		return done
	})
}

// forgetMaintenance ends a roll, so that the same command starts a new one.
func (r *roll) forgetMaintenance(ctx context.Context) error {
	for _, node := range r.chosen {
		if r.Exec == "" {
			break
		}
		_, err := r.client.EditNode(ctx, node.Name, func(n *corev1.Node) error {
			delete(n.Annotations, maintenanceAnnotation)
			return nil
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("end the roll on %s: %w", node.Name, err)
		}
	}
	return nil
}

// maintain runs the user's command for a drained node, waits for the node, and returns it to service.
func (r *roll) maintain(ctx context.Context, name string) error {
	defer r.Events.Idle(name)
	if err := r.awaitQuorum(ctx, name); err != nil { // the drain may have taken long
		return err
	}
	var m maintenance
	_, err := r.client.EditNode(ctx, name, func(node *corev1.Node) error {
		if m = maintenanceOf(node); m.Command != r.commandID() || m.Step == finished {
			m = maintenance{Command: r.commandID(), Step: started, BootID: node.Status.NodeInfo.BootID}
		} else if r.Reboot && m.BootID != node.Status.NodeInfo.BootID {
			m.Step = executed // we were killed, and the reboot happened all the same
		}
		return m.store(node)
	})
	if err == nil && m.Step == started {
		switch err = r.execute(ctx, name); {
		case errors.Is(err, errConnectionLost):
			err = nil // not recorded, so that the next run repeats the command unless the node did reboot
		case err == nil:
			// The command may have taken the API server down, and this waits for it to return.
			r.Events.Waitf(ctx, name, "waiting for the API server")
			m.Step = executed
			_, err = r.client.EditNode(ctx, name, m.store)
		}
	}
	if err == nil {
		err = r.awaitReturn(ctx, name, m.BootID)
	}
	if err != nil {
		return err
	}
	ours := false
	m.Step = finished
	_, err = r.client.EditNode(ctx, name, func(node *corev1.Node) error {
		ours = isOurCordon(node)
		clearDrain(node, ours)
		return m.store(node)
	})
	if err != nil {
		return err
	}
	if clearCondition(ctx, r.client, name); ours {
		r.Events.Resultf("node/%s uncordoned", name)
	} else {
		r.Events.Notef(name, "stays as it was: someone else had cordoned it")
	}
	return nil
}

func (r *roll) execute(ctx context.Context, name string) error {
	r.Events.Waitf(ctx, name, "running the command of --exec")
	shell := []string{"sh", "-c"}
	if runtime.GOOS == "windows" {
		shell = []string{"cmd", "/C"}
	}
	cmd := exec.CommandContext(ctx, shell[0], shell[1], r.Exec)
	output := &lineWriter{line: func(text string) { r.Events.Notef(name, "%s", text) }}
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), NodeVariable+"="+name), output, output
	cmd.WaitDelay = time.Second // for a child that keeps the output open, such as ssh's shared connection
	err := cmd.Run()
	output.flush()
	const sshLostConnection = 255
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s while the command of --exec ran", kube.Stopped(ctx))
	case r.Reboot && cmd.ProcessState.ExitCode() == sshLostConnection:
		return errConnectionLost
	}
	return fmt.Errorf("the command of --exec failed: %w\nthe node stays cordoned; run the same command to carry on", err)
}

// errConnectionLost is what `ssh NODE reboot` ends with, but also an ssh that never got through.
var errConnectionLost = errors.New("the command lost its connection")

type lineWriter struct {
	line    func(string)
	partial string
}

func (w *lineWriter) Write(p []byte) (int, error) {
	lines := strings.Split(w.partial+string(p), "\n")
	for _, line := range lines[:len(lines)-1] {
		w.line(strings.TrimSuffix(line, "\r"))
	}
	w.partial = lines[len(lines)-1]
	return len(p), nil
}

func (w *lineWriter) flush() {
	if w.partial != "" {
		w.line(w.partial)
	}
}

// awaitReturn waits for Ready. After a reboot it first waits for a new boot ID, since a node that is going down still reads Ready.
func (r *roll) awaitReturn(ctx context.Context, name, bootID string) error {
	// Our view may be older than the command's end.
	fresh, cancel := context.WithCancel(ctx)
	defer cancel()
	var changes kube.Signal
	view, err := kube.Follow[*corev1.Node](fresh, r.client.CoreV1().Nodes(), kube.Named(name), &changes)
	if err != nil {
		return err
	}
	waitsFor := ""
	err = changes.Until(ctx, func() (bool, error) {
		switch node, ok := view.Get("", name); {
		case !ok:
			waitsFor = "the node to register again"
		case r.Reboot && node.Status.NodeInfo.BootID == bootID:
			waitsFor = "the node to reboot"
		case kube.NodeReady(node) != corev1.ConditionTrue:
			waitsFor = "the node to be Ready"
		default:
			return true, nil
		}
		r.Events.Waitf(ctx, name, "waiting for %s", waitsFor)
		return false, nil
	})
	if err != nil {
		return fmt.Errorf("%s waiting for %s\nit stays cordoned; run the same command to carry on", kube.Stopped(ctx), waitsFor)
	}
	return nil
}
