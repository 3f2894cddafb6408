{{- with .Values.ingress }}
{{- if .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "keelwatch.name" $ }}
  labels: {{- include "keelwatch.labels" $ | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ toJson . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ toJson .host }}], secretName: {{ toJson .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ toJson .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "keelwatch.name" $ }}, port: {name: http}}
{{- end }}
{{- end }}
