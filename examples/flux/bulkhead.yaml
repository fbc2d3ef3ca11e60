# Installs Bulkhead from its chart, and then your pools. Change the URL, the image and the path.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: bulkhead
  namespace: flux-system
spec:
  interval: 1h
  url: https://git.example.com/platform/bulkhead
  ref:
    branch: main
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: bulkhead
  namespace: flux-system
spec:
  interval: 1h
  releaseName: bulkhead
  targetNamespace: bulkhead-system
  install:
    createNamespace: true
  chart:
    spec:
      chart: ./charts/bulkhead
      # Upgrade on each new commit. By default Flux waits for the version in Chart.yaml to change.
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: bulkhead}
  values:
    image:
      repository: registry.example.com/bulkhead
---
# This fails, and is tried again, until the release has made the CRDs.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: gpu-pools
  namespace: flux-system
spec:
  interval: 10m
  retryInterval: 30s
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./gpu-pools
  prune: true
  # Ready only once every pool is. Keep borrows in a Kustomization without this, since they wait for a person.
  wait: true
  timeout: 5m
---
# Lets Flux create a borrow in the name of the person who asked for it. Approval is never in Git.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bulkhead-delegate-flux
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-delegate}
subjects:
  - {kind: ServiceAccount, name: kustomize-controller, namespace: flux-system}
