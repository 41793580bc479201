package catalog

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"skerry.dev/skerry/internal/kube"
	"skerry.dev/skerry/internal/sign"
)

const trustName, trustKey = "skerry-trust", "keys"

// TrustRight is some verbs on the trusted keys.
func TrustRight(verbs string) kube.Right {
	return kube.Right{Verbs: verbs, Resource: "configmaps", Namespace: kube.Namespace, Name: trustName}
}

// Trusted returns the keys that the cluster accepts bundles from. With none, it accepts any.
func Trusted(ctx context.Context, client *kube.Client) (sign.Keys, error) {
	stored, err := get(ctx, client, trustName)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's trusted keys: %w", err)
	}
	if stored == nil {
		return nil, nil
	}
	return parseTrust(stored)
}

func parseTrust(stored *corev1.ConfigMap) (sign.Keys, error) {
	if strings.TrimSpace(stored.Data[trustKey]) == "" {
		return nil, nil
	}
	return sign.ParseKeys("the ConfigMap "+trustName, []byte(stored.Data[trustKey]))
}

// Trust changes the trusted keys, and returns them as they then are.
func Trust(ctx context.Context, client *kube.Client, edit func(sign.Keys) sign.Keys) (keys sign.Keys, err error) {
	if _, err := client.EnsureNamespace(ctx); err != nil {
		return nil, err
	}
	err = change(ctx, client, trustName, trustKey, func(stored *corev1.ConfigMap) (string, error) {
		keys, err = parseTrust(stored)
		keys = edit(keys)
		return keys.String(), err
	})
	return keys, err
}

// Admit refuses a file that the cluster's trusted keys have not signed. signer is nil for one that has no signature.
func Admit(ctx context.Context, client *kube.Client, file string, signer *sign.Key) error {
	keys, err := Trusted(ctx, client)
	if apierrors.IsForbidden(err) {
		return nil // such a user can put no image on a node either, and could apply any object with kubectl
	}
	if err != nil || len(keys) == 0 {
		return err
	}
	if err := keys.Accept(file, signer); err != nil {
		return fmt.Errorf("this cluster takes only signed bundles: %w\n`skerry trust list` shows its keys", err)
	}
	return nil
}
