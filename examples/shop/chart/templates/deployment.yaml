apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  minReadySeconds: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: {{ .Values.image }}
          env:
            - name: SITE
              value: {{ required "name this site with --set site=NAME" .Values.site | quote }}
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: shop, key: password}}
