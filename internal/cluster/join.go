package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/machine"
)

// tokenLife only matters if a run is killed: otherwise its token is deleted once the workers have joined.
const tokenLife = 30 * time.Minute

// join adds the control planes one by one, and meanwhile the workers in parallel.
func (j *job) join(ctx context.Context) error {
	var planesErr error
	var wg sync.WaitGroup
	wg.Go(func() {
		// etcd allows one learner at a time, so one that an earlier run left goes first.
		planes := j.where(func(h *host) bool { return h.isPlane() && !h.Remove })
		slices.SortStableFunc(planes, func(a, b *host) int {
			return cmp.Compare(fmt.Sprint(!a.facts.Node.EtcdData), fmt.Sprint(!b.facts.Node.EtcdData))
		})
		for i := 0; planesErr == nil && i < len(planes); i++ {
			planesErr = j.joinPlane(ctx, planes[i])
		}
	})
	workersErr := j.joinWorkers(ctx)
	wg.Wait()
	return errors.Join(planesErr, workersErr)
}

func (j *job) joinWorkers(ctx context.Context) error {
	var made atomic.Pointer[corev1.Secret]
	invitation := sync.OnceValues(func() (string, error) { return j.invite(ctx, &made) })
	err := each(j.where(func(h *host) bool { return !h.isPlane() && !h.Remove }), func(h *host) error {
		if err := h.prepared(); err != nil || h.facts.Node.Joined {
			return err
		}
		j.joined.Store(true)
		return j.do(ctx, h, "join the cluster", func(ctx context.Context) error {
			discovery, err := invitation()
			if err := cmp.Or(err, h.Unjoin(ctx), j.markAbsent(ctx, h)); err != nil {
				return err
			}
			return h.Kubeadm(ctx, machine.Kubeadm{Args: []string{"join"}, Config: j.joinConfig(h), Files: map[string]string{discoveryFile: discovery}})
		})
	})
	if token := made.Load(); token != nil {
		err = cmp.Or(err, kube.DeleteEach(ctx, token.Name, j.client.CoreV1().Secrets(metav1.NamespaceSystem)))
	}
	return err
}

// invite makes a bootstrap token, and returns a kubeconfig with it. That also names the authority, so a join need not wait for cluster-info to be signed.
func (j *job) invite(ctx context.Context, made *atomic.Pointer[corev1.Secret]) (string, error) {
	random := strings.ToLower(rand.Text())
	id, secret := random[:6], random[6:22]
	token, err := kube.Ensure(ctx, j.client.CoreV1().Secrets(metav1.NamespaceSystem), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id}, Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id": id, "token-secret": secret, "description": "made by skerry up",
			"expiration":                     time.Now().Add(tokenLife).UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true", "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
		},
	})
	if err != nil {
		return "", fmt.Errorf("make a token: %w", err)
	}
	made.Store(token)
	config, err := clientcmd.Write(kube.Kubeconfig("join",
		clientcmdapi.Cluster{Server: "https://" + j.config.foundation.Endpoint, CertificateAuthorityData: j.client.Config.CAData},
		clientcmdapi.AuthInfo{Token: id + "." + secret}))
	return string(config), err
}
