{{- $settings := deepCopy .Values.settings }}
{{- $_ := required "set settings.kafka to your brokers" $settings.kafka }}
{{- $_ = required "set settings.checkpoint_bucket.name: pods share no folder" (dig "checkpoint_bucket" "name" "" $settings) }}
{{- $secrets := list "redis_url" "clickhouse_url" "api_key" "checkpoint_webhook" "judge.api_key" "sso.client_secret" }}
{{- range concat $secrets (list "kafka_security.password" "checkpoint_bucket.secret_access_key") }}
{{- $path := splitList "." . }}
{{- $section := ternary $settings (get $settings (first $path) | default dict) (eq (len $path) 1) }}
{{- if get $section (last $path) }}
{{- fail (printf "settings.%s is a secret: put it in a Secret of secrets.env, as KEELWATCH_%s" . (join "__" $path | upper)) }}
{{- end }}
{{- end }}
{{- range $settings.receivers }}
{{- if or .secret (and .url (or (eq .kind "slack") (regexMatch "^[^/]*//[^/]*@" (toString .url)))) }}
{{- fail (printf "the receiver %q holds a secret: use secret_env or url_env, and secrets.apiEnv" .name) }}
{{- end }}
{{- end }}
{{- range $settings.agents }}
{{- if dig "endpoint" "api_key" "" . }}
{{- fail "an agent's endpoint.api_key is a secret: put all of settings.agents in a Secret of secrets.env, as JSON in KEELWATCH_AGENTS" }}
{{- end }}
{{- end }}
{{- if .Values.identity }}
{{- $_ = set $settings "identity" (append ($settings.identity | default list) ".") }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "keelwatch.name" . }}
  labels: {{- include "keelwatch.labels" . | nindent 4 }}
data:
  keelwatch.toml: {{ toToml $settings | toJson }}
  {{- range $name, $text := .Values.identity }}
  {{ toJson $name }}: {{ toJson $text }}
  {{- end }}
