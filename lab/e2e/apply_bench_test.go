package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/internal/kubetest"
	"skerry.dev/skerry/internal/testenv"
)

func configMaps(t testing.TB, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: object-%d\ndata:\n  key: value-%[1]d\n", i)
	}
	return testenv.File(t, "objects.yaml", text.String())
}

func BenchmarkApply2000Objects(b *testing.B) {
	s := enter(b)
	file := configMaps(b, 2000)
	cacheDir := "--cache-dir=" + b.TempDir() // kubectl has its discovery cache, as it would at a desk
	var ours, theirs string                  // the namespaces of the last round
	renew := func(namespace *string) {
		if *namespace != "" {
			s.kubectl("delete", "namespace", *namespace)
		}
		*namespace = s.namespace()
	}
	skerry := func() time.Duration { return timed(func() { s.skerry.OK(b, "apply", "-f", file, "-n", ours) }) }
	kubectl := func() time.Duration {
		return timed(func() { s.kubectl(cacheDir, "apply", "--server-side", "-f", file, "-n", theirs) })
	}
	first := compare(b,
		"kubectl-first", func() time.Duration { renew(&theirs); return kubectl() },
		"skerry-first", func() time.Duration { renew(&ours); return skerry() })
	b.ReportMetric(first, "x-faster-first")
	b.ReportMetric(compare(b, "kubectl-again", kubectl, "skerry-again", skerry), "x-faster-again")

	proxy := s.Proxy(b, nil)
	s.skerry.Kubeconfig = proxy.Kubeconfig
	skerry()
	b.ReportMetric(float64(len(proxy.Writes())), "writes-again")
	s.kubectl("-n", ours, "patch", "configmap/object-1234", "-p", `{"data":{"key":"edited"}}`)
	s.skerry.Fails(b, "apply", "-f", file, "-n", ours).Says(`object-1234 in ` + ours + `: data.key was set by "kubectl-patch"`)
}

// peakMemory reads a process's high-water mark each time it prints. Its rusage would include this process's memory.
type peakMemory struct {
	cmd       *exec.Cmd
	kibibytes float64
}

func (p *peakMemory) Write(text []byte) (int, error) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if _, rest, ok := strings.Cut(string(status), "VmHWM:"); ok {
		_, _ = fmt.Sscan(rest, &p.kibibytes)
	}
	return len(text), nil
}

// Each size gets an API server of its own.
func BenchmarkApplyTenTimesTheObjects(b *testing.B) {
	s := enter(b)
	var seconds, mebibytes []float64
	for _, n := range []int{2000, 20000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			c := kubetest.Start(b, kubetest.Options{})
			cmd := exec.CommandContext(b.Context(), s.skerry.Program, "apply", "-f", configMaps(b, n), "--kubeconfig", c.Kubeconfig)
			peak := &peakMemory{cmd: cmd}
			cmd.Stdout = peak
			seconds = append(seconds, timed(func() { testenv.Must(b, cmd.Run()) }).Seconds())
			mebibytes = append(mebibytes, peak.kibibytes/1024)
			last := len(seconds) - 1
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(seconds[last], "s")
			b.ReportMetric(mebibytes[last], "peak-MiB")
			b.ReportMetric(seconds[last]/seconds[0], "x-time")
			b.ReportMetric(mebibytes[last]/mebibytes[0], "x-memory")
		})
	}
}
