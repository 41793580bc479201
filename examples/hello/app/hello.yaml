apiVersion: v1
kind: Namespace
metadata:
  name: hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
  namespace: hello
spec:
  replicas: 2
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
        - name: hello
          # :latest is pulled at every start. Skerry's agent answers that pull on the node.
          image: example.com/hello:latest
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          readinessProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
          lifecycle:
            # Keeps answering while kube-proxy takes the pod out of the Service.
            preStop: {sleep: {seconds: 3}}
---
apiVersion: v1
kind: Service
metadata:
  name: hello
  namespace: hello
spec:
  type: NodePort
  selector: {app: hello}
  ports:
    - {port: 80, targetPort: 8080, nodePort: 30080}
