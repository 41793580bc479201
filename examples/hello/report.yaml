# A job that must not be interrupted. The demo drains its node while it runs.
apiVersion: batch/v1
kind: Job
metadata:
  name: report
  namespace: hello
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app: report}
    spec:
      restartPolicy: Never
      nodeSelector: {kubernetes.io/hostname: host2}
      containers:
        - name: report
          image: example.com/hello:latest
          args: [-for=15s]
