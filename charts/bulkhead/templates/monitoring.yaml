{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: bulkhead
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "bulkhead.labels" $ | fromYaml) $.Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "bulkhead.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      # The namespace label of Bulkhead's series is a team's, not the operator's.
      honorLabels: true
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $alerts := . }}
{{- $spec := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $group := $spec.groups }}
  {{- $kept := list }}
  {{- range $group.rules }}
    {{- if not (has .alert $alerts.disabled) }}
      {{- /* An AlertmanagerConfig routes only the alerts of its own namespace. A borrower's alert keeps the team's. */}}
      {{- if not (eq (get .labels "audience") "borrower") }}
        {{- $_ := set .labels "namespace" $.Release.Namespace }}
      {{- end }}
      {{- $_ := mergeOverwrite .labels $alerts.labels }}
      {{- $_ := set .annotations "runbook_url" (replace "docs/on-call/alerts.md" $alerts.runbookUrl .annotations.runbook_url) }}
      {{- $kept = append $kept . }}
    {{- end }}
  {{- end }}
  {{- $_ := set $group "rules" $kept }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: bulkhead
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "bulkhead.labels" $ | fromYaml) $.Values.monitoring.labels | toYaml | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: bulkhead-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels: {{- merge (include "bulkhead.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
data:
  bulkhead.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
