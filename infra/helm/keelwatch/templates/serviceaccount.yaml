apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "keelwatch.name" . }}
  labels: {{- include "keelwatch.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
