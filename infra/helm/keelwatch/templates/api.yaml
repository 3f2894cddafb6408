{{- define "keelwatch.api" -}}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 60
# Not /healthz, which fails on every pod at once while Kafka is down. Apps must still learn of a quarantine then.
readinessProbe:
  httpGet: {path: /openapi.json, port: http}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /openapi.json, port: http}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
# Requests keep coming until the Service has dropped the pod.
lifecycle:
  preStop:
    exec: {command: [sleep, "5"]}
{{- end }}

{{- $api := dict "root" . "component" "api" "arguments" (list "serve") "container" (include "keelwatch.api" .) }}
{{- $_ := set $api "envSecrets" (concat .Values.secrets.env .Values.secrets.apiEnv) }}
{{ include "keelwatch.workload" (merge $api .Values.api) }}
