{{/* Short enough for a group of workers to add its name. */}}
{{- define "keelwatch.name" -}}
{{- $name := ternary .Release.Name (printf "%s-keelwatch" .Release.Name) (contains "keelwatch" .Release.Name) -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 31 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "keelwatch.selector" -}}
app.kubernetes.io/name: keelwatch
app.kubernetes.io/instance: {{ toJson .Release.Name }}
{{- end }}

{{- define "keelwatch.labels" -}}
{{ include "keelwatch.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}
