# docs/kubernetes.md explains these. No value is read as a template.

image:
  # Required. Build it from infra/Dockerfile, and push it to your own registry.
  repository: ""
  # Required, unless the repository ends in a digest.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# keelwatch.toml, as YAML; docs/settings.md lists the settings. It becomes a ConfigMap, so it takes no secret.
settings:
  # Required.
  kafka: ""
  checkpoint_bucket:
    # Required.
    name: ""

# Your own kernels, templates and probe packs: each file's name and text.
identity: {}

# The names of Secrets that you make. The chart makes none, so none lands in Helm's history.
secrets:
  # The files that `keelwatch keys generate` made.
  keys: keelwatch-keys
  # Each entry becomes a variable of every pod. KEELWATCH_REDIS_URL and KEELWATCH_CLICKHOUSE_URL must be among them.
  env: [keelwatch-env]
  # The same, for the API alone: the client secret of single sign-on, and receivers' secrets.
  apiEnv: []
  # Each is mounted at /run/keelwatch/files/NAME, such as certificates for Kafka.
  files: []

# More variables for every pod, in Kubernetes' own form.
env: []

models:
  # The image holds the default models. With this, each pod downloads the ones that the settings name when it starts.
  download: false
  # A volume's source, such as {persistentVolumeClaim: {claimName: models}}. It is mounted read-only at /models.
  volume: {}

api:
  # With null, the number is left to an autoscaler.
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}

workers:
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 4Gi}
  # A Deployment for each. One may name its `stages` and its own `resources`. `all: null` takes this one away.
  groups:
    all:
      replicas: 2

service:
  type: ClusterIP
  port: 8750
  annotations: {}

ingress:
  # With a host, an Ingress is made.
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

serviceAccount:
  # Such as those of a workload identity that may write to the bucket.
  annotations: {}

# The most that a pod may keep in /tmp, its only writable folder.
scratchSize: 2Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  # The secrets' files can be read by this group alone.
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
