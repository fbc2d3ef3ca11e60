# `kubectl patch --subresource=status` reads the subresource first, so both roles may get it.
# Bind this in a team's namespace. The approval policy limits a requester's status writes to revoking.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-requester
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows/status]
    verbs: [get, patch]
---
# Bind this in a team's namespace. It is all that `bulkhead status -n TEAM` and `bulkhead why` read there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-team
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, events, resourcequotas]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list]
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [get, list]
---
# Bind this cluster-wide. To limit someone to certain reservations, copy it and add resourceNames to `approve`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-approver
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  # With these, `bulkhead status` sees whether the operator is alive.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [bulkhead-operator]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [bulkhead]
    verbs: [get]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations, burstpools, breakglassborrows]
    verbs: [get, list, watch]
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows/status]
    verbs: [get, patch]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations]
    verbs: [approve]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-viewer
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # With these, `bulkhead status` sees whether the operator is alive.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [bulkhead-operator]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [bulkhead]
    verbs: [get]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations, burstpools, breakglassborrows]
    verbs: [get, list, watch]
---
# For a GitOps controller's ServiceAccount, which may then create a borrow in a person's name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-delegate
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [delegate]
