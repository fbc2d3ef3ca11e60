image:
  # Build the image from the Dockerfile and push it where your nodes can pull it.
  repository: bulkhead
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads and the others stand by.
replicas: 2
# How long a standby waits before it takes over from a leader that has gone silent.
leaseDuration: 15s
logLevel: info
# Delete a borrow this long after it finished, such as 2160h. Empty keeps every borrow as a record.
borrowRetention: ""

# Pods of these namespaces may run on any node, and no policy looks at them. Whoever can create pods there can use
# reserved GPUs. The release's own namespace is always exempt.
exemptNamespaces:
  - kube-system
  - kube-node-lease
  - gpu-operator
  - nvidia-gpu-operator
  - dra-driver-nvidia-gpu
  - nvidia-dra-driver-gpu

approval:
  # A user whose name matches one of these regular expressions (RE2, unanchored) is not a person, and cannot approve or
  # deny a borrow. Kubernetes' own ServiceAccounts, nodes and components never can. A list that you set replaces this one.
  robotPatterns:
    # Google Cloud's service accounts and workload identities.
    - '\.gserviceaccount\.com$'
    - '\.svc\.id\.goog\['
    - '^principal://iam\.googleapis\.com/.*/workloadIdentityPools/'
    # EKS's components, and the session names of EC2 instances, pods, CodeBuild and GitHub Actions.
    - '^eks:'
    - ':assumed-role/[^/]+/(i-[0-9a-f]{8,17}$|eks-|AWSCodeBuild-|GitHubActions$)'
    # The OIDC subjects of GitHub Actions, GitLab CI, SPIFFE and another cluster's ServiceAccounts, behind any prefix.
    - '(^|[:#])(repo:[^:]+/[^:]+:|project_path:|spiffe://|system:serviceaccount:)'

crds:
  # The CRDs are upgraded with the release, and stay when it is uninstalled. Turn this off to manage them yourself.
  install: true

ports:
  metrics: 8080
  health: 8081

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

# The user and group come from the image, so that OpenShift can assign its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# Only made when there are two replicas or more.
podDisruptionBudget:
  enabled: true

priorityClassName: ""
nodeSelector: {}
# Added to the tolerations of Bulkhead's own taints, which the operator always has.
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule
# Empty means that the replicas prefer different nodes, and nodes in no pool.
affinity: {}
# With the host's network, each replica needs a node of its own for its ports.
hostNetwork: false
podAnnotations: {}
podLabels: {}
env: []

# See docs/on-call/alerts.md. The PodMonitor and the alerts need the Prometheus Operator's CRDs.
monitoring:
  # On the PodMonitor and the PrometheusRule, for your Prometheus to select them by, like release: kube-prometheus-stack.
  labels: {}
  podMonitor:
    enabled: false
    interval: 30s
  alerts:
    enabled: false
    # Where your on-call can read docs/on-call/alerts.md.
    runbookUrl: docs/on-call/alerts.md
    # On every alert, for routing. `namespace` is the release's unless you set it here.
    labels: {}
    # Alerts to leave out, by name.
    disabled: []
  dashboard:
    # A ConfigMap for Grafana's sidecar.
    enabled: false
    # Empty means the release's.
    namespace: ""
    labels:
      grafana_dashboard: "1"
