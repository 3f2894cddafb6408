{{/*
A Deployment with its disruption budget. It takes the chart's `root`, and the `component`, `arguments`, `replicas`,
`resources` and `envSecrets` of this one. `container` is YAML for its probes and hooks.
*/}}
{{- define "keelwatch.workload" -}}
{{- $values := .root.Values -}}
{{- $name := include "keelwatch.name" .root -}}
{{- $selector := include "keelwatch.selector" .root | fromYaml | merge (dict "app.kubernetes.io/component" .component) -}}
{{- $image := required "set image.repository to an image built from infra/Dockerfile" $values.image.repository -}}
{{- if not (contains "@" $values.image.repository) -}}
{{- $image = printf "%s:%s" $image (required "set image.tag" $values.image.tag) -}}
{{- end -}}
{{- $checksum := include (print .root.Template.BasePath "/settings.yaml") .root | sha256sum -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ .component }}
  labels: {{- include "keelwatch.labels" .root | nindent 4 }}
spec:
  {{- if not (kindIs "invalid" .replicas) }}
  replicas: {{ int .replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $selector $values.podLabels | toJson }}
      # Settings are read at the start, so a change has to replace the pods.
      annotations: {{ merge (dict "checksum/settings" $checksum) $values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      # Or a Service named keelwatch would set KEELWATCH_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext: {{ toJson $values.podSecurityContext }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ toJson . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
      containers:
        - name: keelwatch
          image: {{ toJson $image }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [keelwatch]
          args: {{ concat .arguments (list "--host" "0.0.0.0" "--port" "8750") | toJson }}
          workingDir: /tmp
          ports:
            - {name: http, containerPort: 8750}
          env:
            - {name: HOME, value: /tmp}
            - {name: KEELWATCH_CONFIG, value: /etc/keelwatch/keelwatch.toml}
            - {name: KEELWATCH_KEYS_DIR, value: /run/keelwatch/keys}
            - {name: KEELWATCH_KEYS_READ_ONLY, value: "true"}
            {{- if $values.models.download }}
            - {name: HF_HOME, value: /tmp/models}
            {{- else }}
            - {name: HF_HUB_OFFLINE, value: "1"}
            {{- end }}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .envSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ toJson . }}}
            {{- end }}
          {{- end }}
          {{- .container | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .resources }}
          securityContext: {{ toJson $values.securityContext }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: settings, mountPath: /etc/keelwatch, readOnly: true}
            # With no subPath, so that rotated keys reach a running pod.
            - {name: keys, mountPath: /run/keelwatch/keys, readOnly: true}
            {{- range $n, $secret := $values.secrets.files }}
            - {name: files-{{ $n }}, mountPath: /run/keelwatch/files/{{ $secret }}, readOnly: true}
            {{- end }}
            {{- if $values.models.volume }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: {{ toJson $values.scratchSize }}}
        - name: settings
          configMap: {name: {{ $name }}}
        # 288 is 0440.
        - name: keys
          secret: {secretName: {{ toJson $values.secrets.keys }}, defaultMode: 288}
        {{- range $n, $secret := $values.secrets.files }}
        - name: files-{{ $n }}
          secret: {secretName: {{ toJson $secret }}, defaultMode: 288}
        {{- end }}
        {{- with $values.models.volume }}
        - {{ merge (dict "name" "models") . | toJson }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ .component }}
  labels: {{- include "keelwatch.labels" .root | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
