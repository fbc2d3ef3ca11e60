# A plain Prometheus rule file. Only the leader exports the cluster's figures, so `max by` drops the pod's labels and an
# alert stays the same alert when the leader changes. It keeps `cluster`, for a Prometheus that holds several.
groups:
  - name: bulkhead
    rules:
      - alert: BulkheadServingNotReady
        # One alert for a reservation, so that trouble which moves between its workloads does not restart the wait.
        # While every fault is a workload's own, the next alert stands in for it.
        expr: |-
          max by (cluster, pool) (bulkhead_serving_ready) == 0 unless on (cluster, pool) (
            bulkhead_workload_unready{fault="workload"}
            unless on (cluster, pool) bulkhead_workload_unready{fault="capacity"}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            Serving on {{ $labels.pool }}
            {{- with printf `max by (serving_namespace, workload, reason)
            (bulkhead_workload_unready{cluster=%q, pool=%q, fault="capacity"})` $labels.cluster $labels.pool
            | printf "topk(5, %s)" | query | sortByLabel "workload" }} has replicas that cannot start:
            {{- range $index, $it := . }}{{ if $index }},{{ end }}
            {{ $it.Labels.serving_namespace }}/{{ $it.Labels.workload }} ({{ $it.Labels.reason }}){{ end }}
            {{- else }} is not known to be able to start{{ end }}.
          command: kubectl describe inferencereservation {{ $labels.pool }}
          runbook_url: docs/on-call/alerts.md#bulkheadservingnotready
      - alert: BulkheadWorkloadNotReady
        expr: max by (cluster, pool, serving_namespace, workload) (bulkhead_workload_unready{fault="workload"})
        for: 2m
        labels: {severity: critical, audience: serving}
        annotations:
          summary: >-
            {{ $labels.serving_namespace }}/{{ $labels.workload }} has pods that fail or do not become ready, and not
            for want of room.
          command: kubectl describe inferencereservation {{ $labels.pool }}
          runbook_url: docs/on-call/alerts.md#bulkheadworkloadnotready
      - alert: BulkheadNodeRejectsPods
        # A closed node is opened for a trial now and then, which mends nothing.
        expr: max by (cluster, pool) (max_over_time(bulkhead_nodes_rejecting_pods[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node that suits {{ $labels.pool }} was closed, because its kubelet kept rejecting serving pods.
          runbook_url: docs/on-call/alerts.md#bulkheadnoderejectspods
      - alert: BulkheadDemandNotCovered
        expr: max by (cluster, pool) (bulkhead_demand_covered) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The workloads of {{ $labels.pool }} could ask for more than it reserves.
          command: kubectl describe inferencereservation {{ $labels.pool }}
          runbook_url: docs/on-call/alerts.md#bulkheaddemandnotcovered
      - alert: BulkheadNoSpare
        expr: max by (cluster, pool) (bulkhead_failover_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reservation {{ $labels.pool }} could not absorb the failure that it declares.
          runbook_url: docs/on-call/alerts.md#bulkheadnospare
      - alert: BulkheadRenewalBlocked
        expr: max by (cluster, pool) (bulkhead_renewal_blocked) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reservation {{ $labels.pool }} cannot renew a node that has drifted or will soon expire.
          runbook_url: docs/on-call/alerts.md#bulkheadrenewalblocked
      - alert: BulkheadReplicaSplit
        expr: max by (cluster, pool) (bulkhead_replica_split) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A replica of {{ $labels.pool }} runs across fabrics, and so is slower than it was sized for.
          runbook_url: docs/on-call/alerts.md#bulkheadreplicasplit
      - alert: BulkheadShortfall
        expr: max by (cluster, pool) (bulkhead_shortfall_gpus) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Reservation {{ $labels.pool }} is {{ $value }} GPUs short, and no node can be taken for it.
          runbook_url: docs/on-call/alerts.md#bulkheadshortfall
      - alert: BulkheadPoolNotReady
        # A shortfall is the usual cause, and has an alert of its own.
        expr: max by (cluster, pool) (bulkhead_pool_ready) == 0 unless on (cluster, pool) bulkhead_shortfall_gpus > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is not Ready, so its isolation is not confirmed.
          runbook_url: docs/on-call/alerts.md#bulkheadpoolnotready
      - alert: BulkheadWorkloadStranded
        expr: max by (cluster, pool) (bulkhead_stranded) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pod of {{ $labels.pool }} needs nodes that it may not use.
          runbook_url: docs/on-call/alerts.md#bulkheadworkloadstranded
      - alert: BulkheadBorrowRequested
        # Without honor_labels, Prometheus renames a series' own namespace to exported_namespace.
        expr: |-
          max by (cluster, namespace, borrow, reservation, requested_by, terms, purpose) (
            label_replace(bulkhead_borrow_requested_gpus, "namespace", "$1", "exported_namespace", "(.+)")
          )
        labels:
          severity: warning
          audience: approver
          borrower_namespace: "{{ $labels.namespace }}"
          # An empty value drops a label. Alertmanager's default titles print labels unescaped, and this is free text.
          purpose: ""
        annotations:
          summary: >-
            {{ $labels.requested_by }} asks {{ $labels.reservation }} for {{ $value }} GPUs for {{ $labels.terms }}.
          reason: "{{ $labels.purpose }}"
          command: >-
            bulkhead approve {{ $labels.borrow }} -n {{ $labels.namespace }}
            {{- if or $labels.cluster $externalLabels.cluster }} --all-contexts{{ end }}
          runbook_url: docs/on-call/alerts.md#bulkheadborrowrequested
      - alert: BulkheadBorrowExpiring
        expr: |-
          max by (cluster, namespace, borrow, reservation, requested_by, standing) (
            label_replace(bulkhead_borrow_stop_timestamp_seconds, "namespace", "$1", "exported_namespace", "(.+)")
          ) < time() + 900
        labels: {severity: warning, audience: borrower}
        annotations:
          summary: >-
            The {{ if $labels.standing }}present loan of the standing {{ end }}borrow
            {{ $labels.namespace }}/{{ $labels.borrow }} is about to end. Its pods may be stopped from
            {{ $value | humanizeTimestamp | reReplaceAll "(\\.[0-9]+)? \\+0000" "" }}.
          command: >-
            {{ if not $labels.standing -}}
            bulkhead extend {{ $labels.borrow }} -n {{ $labels.namespace }} --by 1h --reason "Not finished yet"
            {{- end }}
          runbook_url: docs/on-call/alerts.md#bulkheadborrowexpiring
      - alert: BulkheadBorrowRecalled
        expr: |-
          max by (cluster, namespace, borrow, reservation, requested_by) (
            label_replace(bulkhead_borrow_recall_timestamp_seconds, "namespace", "$1", "exported_namespace", "(.+)")
          ) > time() - 900
        labels: {severity: warning, audience: borrower}
        annotations:
          summary: >-
            The borrow {{ $labels.namespace }}/{{ $labels.borrow }} was ended early, and {{ $labels.reservation }} takes its
            nodes back.
          command: kubectl describe breakglassborrow {{ $labels.borrow }} -n {{ $labels.namespace }}
          runbook_url: docs/on-call/alerts.md#bulkheadborrowrecalled
      - alert: BulkheadApprovalWaiting
        expr: max by (cluster, reservation) (bulkhead_approval_waiting_seconds) > 600
        labels: {severity: warning, audience: approver}
        annotations:
          summary: A borrow from {{ $labels.reservation }} has waited {{ $value | humanizeDuration }} for a decision.
          runbook_url: docs/on-call/alerts.md#bulkheadapprovalwaiting
      - alert: BulkheadReclaimOverdue
        expr: max by (cluster, reservation) (bulkhead_borrows_overdue) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Nodes lent by {{ $labels.reservation }} are not back, and their deadline has passed.
          runbook_url: docs/on-call/alerts.md#bulkheadreclaimoverdue
      - alert: BulkheadIntruder
        expr: max by (cluster, pool) (bulkhead_intruders) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods that do not belong are running on the nodes of {{ $labels.pool }}.
          runbook_url: docs/on-call/alerts.md#bulkheadintruder
      - alert: BulkheadIntruderEvicted
        # increase() does not see a counter's first value, so the second half looks for a series that is new.
        expr: |-
          max by (cluster, pool) (
            increase(bulkhead_evictions_total{reason="Intruder"}[15m]) > 0
            or (bulkhead_evictions_total{reason="Intruder"} > 0 unless bulkhead_evictions_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A pod got past the guards of {{ $labels.pool }}, and was evicted.
          runbook_url: docs/on-call/alerts.md#bulkheadintruderevicted
      - alert: BulkheadOperatorDown
        # absent() is quiet while any cluster has a leader, so the first half looks for a cluster that had one.
        expr: |-
          (group by (cluster) (max_over_time(bulkhead_leader[7d])) unless on (cluster) bulkhead_leader == 1)
          or on () absent(bulkhead_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Bulkhead operator leads. The partition holds, but nothing heals and no other alert can fire.
          runbook_url: docs/on-call/alerts.md#bulkheadoperatordown
      - alert: BulkheadOperatorFailing
        expr: |-
          sum by (cluster) (rate(bulkhead_passes_total{outcome!="ok"}[5m]))
            / sum by (cluster) (rate(bulkhead_passes_total[5m])) > 0.5
          or max by (cluster) (time() - bulkhead_last_pass_timestamp_seconds and bulkhead_leader == 1) > 600
          or max by (cluster) (bulkhead_status_stale) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Bulkhead's leader is up, but its passes fail or have stopped.
          runbook_url: docs/on-call/alerts.md#bulkheadoperatorfailing
