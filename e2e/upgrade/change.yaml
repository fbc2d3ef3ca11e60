# Planned against each release's snapshot. It moves nodes, evicts training and changes a quota.
apiVersion: bulkhead.dev/v1alpha1
kind: InferenceReservation
metadata: {name: chat}
spec:
  namespaces: [serving]
  workloads:
    - {name: model, replicas: 7, gpusPerReplica: 8}
---
apiVersion: v1
kind: Pod
metadata: {name: sneak, namespace: research}
spec:
  nodeSelector: {bulkhead.dev/pool: chat}
  containers:
    - {name: main, image: registry.k8s.io/pause:3.10, resources: {limits: {nvidia.com/gpu: 1}}}
