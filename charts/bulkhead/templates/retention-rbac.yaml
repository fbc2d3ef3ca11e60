{{- if .Values.borrowRetention }}
# A finished borrow is a record of who approved what, so the operator may delete borrows only if asked to.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-retention
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
rules:
  - apiGroups: [bulkhead.dev]
    resources: [breakglassborrows]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bulkhead-retention
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-retention}
subjects:
  - {kind: ServiceAccount, name: bulkhead, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
