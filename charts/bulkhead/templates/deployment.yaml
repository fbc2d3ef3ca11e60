apiVersion: apps/v1
kind: Deployment
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "bulkhead.selector" . | nindent 6 }}
  {{- if .Values.hostNetwork }}
  # A new pod may need the old one's ports.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  template:
    metadata:
      labels: {{- merge (include "bulkhead.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: bulkhead
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        # On a cluster of GPU nodes alone, the operator must fit under the taints that it wrote.
        - {key: bulkhead.dev/pool, operator: Exists, effect: NoSchedule}
        - {key: bulkhead.dev/moving, operator: Exists, effect: NoSchedule}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              preference:
                matchExpressions:
                  - {key: bulkhead.dev/pool, operator: DoesNotExist}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "bulkhead.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "bulkhead.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            {{- range append .Values.exemptNamespaces .Release.Namespace | uniq }}
            - --exempt-namespace={{ . }}
            {{- end }}
            {{- with .Values.borrowRetention }}
            - --borrow-retention={{ . }}
            {{- end }}
            - --lease-duration={{ .Values.leaseDuration }}
            - --log-level={{ .Values.logLevel }}
            - --metrics-address=:{{ .Values.ports.metrics }}
            - --health-address=:{{ .Values.ports.health }}
          env:
            # NVIDIA's container runtime can show every GPU to a container that asks for none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
            - {name: health, containerPort: {{ .Values.ports.health }}}
          # /livez fails when a watch or the loop is stuck, and /healthz also when status is stale.
          startupProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bulkhead
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "bulkhead.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "bulkhead.selector" . | nindent 6 }}
{{- end }}
