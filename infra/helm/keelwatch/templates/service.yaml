apiVersion: v1
kind: Service
metadata:
  name: {{ include "keelwatch.name" . }}
  labels: {{- include "keelwatch.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  # A server matches the spans and log records of one trace in its own memory.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
  selector:
    {{- include "keelwatch.selector" . | nindent 4 }}
    app.kubernetes.io/component: api
