# Each replica is a server of its own, with its own tensors and volume.
replicas: 1

image:
  # Where you pushed the image that docker/Dockerfile builds. Required.
  repository: ""
  # By default VERSION-cuda, or VERSION-cpu if gpu.count is 0.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of secrets.
  pullSecrets: []

gpu:
  # For each server. With 0 it computes on the CPU.
  count: 1
  resource: nvidia.com/gpu

# Set at least one of these two, or tls.clientCaSecret.
auth:
  # A secret whose tokens.json `telemat-server token add` wrote.
  tokensSecret: ""
  # Serve whoever can reach the pods.
  allowAnonymous: false

tls:
  # A secret with tls.crt and tls.key. It turns on TLS for gRPC and HTTP.
  secret: ""
  # A secret with ca.crt. Whoever it signs for is the tenant of that name.
  clientCaSecret: ""

# Load changed secrets without a restart. The base image must have sh, sleep and sha256sum.
reloadSecrets: true

# Without it, durable tensors are refused and a new pod compiles its kernels again.
persistence:
  enabled: false
  # Kubernetes refuses an upgrade that changes these four, or `enabled`.
  size: 100Gi
  storageClass: ""
  accessMode: ReadWriteOnce
  # Use this claim instead of making one. It allows only one replica.
  existingClaim: ""

# For client pods on the server's node, which must mount the folder at the same path.
sharedMemory:
  # A folder on every node, which user 10001 can write. Empty turns shared memory off.
  hostPath: ""
  # The most that clients may share. It can count against resources.limits.memory.
  limit: 4GiB

timeouts:
  # For the devices to open and the data folder to be read.
  startSeconds: 600
  # A pod's grace period is these two and 5 s.
  drainSeconds: 30
  hangSeconds: 30

# The server's other flags, such as `device-memory: 20GiB`.
flags:
  log-format: json

# Host memory and processors. The server spills into up to a quarter of the memory limit.
resources:
  requests:
    cpu: 2
    memory: 16Gi
  limits:
    memory: 16Gi

# "[::]" in a cluster with IPv6.
listenHost: 0.0.0.0

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  # A secret whose `token` is an admin's. Required if auth.tokensSecret is set.
  tokenSecret: ""
  # Or a secret with the tls.crt and tls.key of an admin's client certificate.
  clientCertSecret: ""
  # A secret with the ca.crt that signed tls.secret, unless Prometheus trusts it already.
  caSecret: ""
  # The name in the servers' certificate. By default SERVICE.NAMESPACE.svc.
  serverName: ""
prometheusRule:
  enabled: false
  labels: {}

# Set an entry to null where the cluster picks the user and groups.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  # This is what lets the server read its secrets and write its volume.
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

# "nvidia" where that is not the nodes' default runtime.
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
affinity: {}
# With GPUs, the taint named like gpu.resource is tolerated as well.
tolerations: []
podLabels: {}
podAnnotations: {}
# Further variables, as in a container's `env`.
env: []
