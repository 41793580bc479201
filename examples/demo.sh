#!/usr/bin/env bash
# `make demo` runs this at the lab's desk, where KUBECONFIG names a cluster with no route out.
set -euo pipefail
cd "$(dirname "$0")/hello"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

show() {
	printf '\n$ %s\n' "${*//$work\//}"
	"$@"
}

lab image ./examples/hello/server example.com/hello:latest "$work/hello.tar"
show skerry pack "$work/site.skerry" --name hello -f app/ --from "$work/hello.tar" --offline
show skerry deploy "$work/site.skerry"
show skerry status
# kube-proxy opens the port a moment after the pods are ready, and announces that to nobody.
export no_proxy='*'
show curl -fs --retry 10 --retry-connrefused --max-time 5 http://10.77.0.11:30080/

# Empty a node while a job runs on it.
show skerry apply -f report.yaml --wait=false
kubectl -n hello wait --for=jsonpath='{.status.ready}'=1 job/report --timeout=2m >/dev/null
show skerry drain host2 --wait-for app=report --dry-run
show skerry drain host2 --wait-for app=report --surge
show skerry uncordon host2
kubectl -n hello delete job/report >/dev/null
