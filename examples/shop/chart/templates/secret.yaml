{{- /* The chart is rendered on site, so lookup finds the password of the last deploy. */}}
{{- $stored := lookup "v1" "Secret" .Release.Namespace "shop" }}
apiVersion: v1
kind: Secret
metadata:
  name: shop
data:
  password: {{ dig "data" "password" (randAlphaNum 24 | b64enc) $stored }}
