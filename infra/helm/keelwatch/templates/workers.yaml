{{- define "keelwatch.worker" -}}
# An hour, since a worker that finds the live state lost rebuilds it before it listens.
startupProbe:
  tcpSocket: {port: http}
  periodSeconds: 5
  failureThreshold: 720
# A roll-out goes on once the new worker has joined its consumer groups.
readinessProbe:
  httpGet: {path: /healthz, port: http}
  timeoutSeconds: 5
# Not /healthz: a worker that waits for a service must be left alone, and one that is stuck exits by itself.
livenessProbe:
  tcpSocket: {port: http}
  periodSeconds: 20
  failureThreshold: 6
{{- end }}

{{- $stages := list "intake" "seal" "score" "tools" "judge" "icm" "guard" "triage" }}
{{- $unrun := $stages }}
{{- range $name, $group := .Values.workers.groups }}
{{- if kindIs "map" $group }}
{{- range $group.stages | default $stages }}
{{- if not (has . $stages) }}
{{- fail (printf "workers.groups.%s: there is no stage %q. They are: %s" $name . (join ", " $stages)) }}
{{- end }}
{{- $unrun = without $unrun . }}
{{- end }}
{{- $worker := dict "root" $ "component" (print "worker-" $name) "container" (include "keelwatch.worker" $) }}
{{- $_ := set $worker "arguments" (prepend ($group.stages | default list) "worker") }}
{{- $_ = set $worker "replicas" $group.replicas }}
{{- $_ = set $worker "resources" ($group.resources | default $.Values.workers.resources) }}
{{- $_ = set $worker "envSecrets" $.Values.secrets.env }}
---
{{ include "keelwatch.workload" $worker }}
{{- end }}
{{- end }}
{{- if $unrun }}
{{- fail (printf "no group in workers.groups runs: %s" (join ", " $unrun)) }}
{{- end }}
