apiVersion: v1
kind: ServiceAccount
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-operator
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # Pods are created only as dry runs, to see that the policies are enforced and why a replica is missing.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: [autoscaling.internal.knative.dev, autoscaling.aibrix.ai]
    resources: [podautoscalers]
    verbs: [list, watch]
  # The owners between an autoscaler and its pods. A kind is read only while an autoscaler targets its API group.
  # For another kind, bind a ClusterRole of your own to this ServiceAccount.
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [list, watch]
  - apiGroups: [grove.io]
    resources: [podcliques, podcliquescalinggroups, podcliquesets]
    verbs: [list, watch]
  - apiGroups: [disaggregatedset.x-k8s.io]
    resources: [disaggregatedsets, disaggregatedsetrolescalers]
    verbs: [list, watch]
  - apiGroups: [orchestration.aibrix.ai]
    resources: [stormservices, rolesets, podsets, rayclusterfleets, rayclusterreplicasets]
    verbs: [list, watch]
  # A reserved node's NodeClaim is deleted shortly before it would expire, once another node has taken its place.
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch, delete]
  # Their labels say whether Karpenter launches a node for a waiting pod by itself.
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # To learn at once that an API has been installed.
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch, create]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames:
      - bulkhead-serving
      - bulkhead-serving-nonpreempting
      - bulkhead-below-serving
      - bulkhead-below-serving-nonpreempting
      - bulkhead-must-finish
      - bulkhead-burst-high
      - bulkhead-burst-high-nonpreempting
      - bulkhead-burst
      - bulkhead-trough
      - bulkhead-borrowed
      - bulkhead-placeholder
    verbs: [get, update, delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, clusterqueues, localqueues]
    verbs: [get, list, watch, create, update, delete]
  # The patch is for finalizers.
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations, burstpools, breakglassborrows]
    verbs: [get, list, watch, patch]
  - apiGroups: [bulkhead.dev]
    resources: [inferencereservations/status, burstpools/status, breakglassborrows/status]
    verbs: [patch]
  # The approval policy asks for `operate`. Borrows are created only as dry runs, to see that it is enforced.
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [operate, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bulkhead-operator
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-operator}
subjects:
  - {kind: ServiceAccount, name: bulkhead, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bulkhead-leader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [bulkhead]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bulkhead-leader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead-leader}
subjects:
  - {kind: ServiceAccount, name: bulkhead, namespace: {{ .Release.Namespace | quote }}}
