# For `promtool test rules`. Each alert is seen to wait, to fire and to clear. Samples are a minute apart.
rule_files: [../charts/bulkhead/files/alerts.yaml]
tests:
  - name: serving that cannot start names its workloads, and a short wait pages nobody
    interval: 1m
    input_series:
      - {series: 'bulkhead_serving_ready{cluster="eu", pool="chat"}', values: 0 1 0 0 0 1}
      - {series: 'bulkhead_serving_ready{cluster="us", pool="chat"}', values: 1 1 0 0 0 1}
      - series: 'bulkhead_workload_unready{cluster="eu", pool="chat", serving_namespace="a", workload="Deployment/x", reason="ReplicasRefused", fault="capacity"}'
        values: 1+0x4 stale
      - series: 'bulkhead_workload_unready{cluster="eu", pool="chat", serving_namespace="b", workload="StatefulSet/y", reason="NodeDown", fault="capacity"}'
        values: 1+0x4 stale
      - series: 'bulkhead_workload_unready{cluster="eu", pool="chat", serving_namespace="b", workload="Deployment/z", reason="CrashLoop", fault="workload"}'
        values: 1+0x4 stale
    alert_rule_test:
      - {alertname: BulkheadServingNotReady, eval_time: 3m}
      - alertname: BulkheadServingNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: {cluster: eu, pool: chat, severity: critical}
            exp_annotations:
              summary: "Serving on chat has replicas that cannot start: a/Deployment/x (ReplicasRefused), b/StatefulSet/y (NodeDown)."
              command: kubectl describe inferencereservation chat
              runbook_url: docs/on-call/alerts.md#bulkheadservingnotready
          - exp_labels: {cluster: us, pool: chat, severity: critical}
            exp_annotations:
              summary: Serving on chat is not known to be able to start.
              command: kubectl describe inferencereservation chat
              runbook_url: docs/on-call/alerts.md#bulkheadservingnotready
      - {alertname: BulkheadServingNotReady, eval_time: 5m}

  - name: a workload's own fault goes to its owner alone, and a change of reason does not restart the wait
    interval: 1m
    input_series:
      - {series: 'bulkhead_serving_ready{pool="chat"}', values: 0 0 0 0 1}
      - series: 'bulkhead_workload_unready{pool="chat", serving_namespace="a", workload="Deployment/x", reason="ImagePullFailed", fault="workload"}'
        values: 1 1 stale
      - series: 'bulkhead_workload_unready{pool="chat", serving_namespace="a", workload="Deployment/x", reason="CrashLoop", fault="workload"}'
        values: _ _ 1 1 stale
    alert_rule_test:
      - {alertname: BulkheadWorkloadNotReady, eval_time: 1m}
      - alertname: BulkheadWorkloadNotReady
        eval_time: 2m
        exp_alerts:
          - exp_labels: {pool: chat, serving_namespace: a, workload: Deployment/x, severity: critical, audience: serving}
            exp_annotations:
              summary: a/Deployment/x has pods that fail or do not become ready, and not for want of room.
              command: kubectl describe inferencereservation chat
              runbook_url: docs/on-call/alerts.md#bulkheadworkloadnotready
      - {alertname: BulkheadServingNotReady, eval_time: 3m}
      - {alertname: BulkheadWorkloadNotReady, eval_time: 4m}

  - name: a node that rejects pods, through its trial
    interval: 1m
    input_series:
      - {series: 'bulkhead_nodes_rejecting_pods{pool="chat"}', values: 0 1 1 1 0+0x40}
    alert_rule_test:
      - {alertname: BulkheadNodeRejectsPods, eval_time: 0m}
      - alertname: BulkheadNodeRejectsPods
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: A node that suits chat was closed, because its kubelet kept rejecting serving pods.
              runbook_url: docs/on-call/alerts.md#bulkheadnoderejectspods
      - {alertname: BulkheadNodeRejectsPods, eval_time: 35m}

  - name: demand that is not covered
    interval: 1m
    input_series:
      - {series: 'bulkhead_demand_covered{pool="chat"}', values: 1 0+0x15 1}
    alert_rule_test:
      - {alertname: BulkheadDemandNotCovered, eval_time: 15m}
      - alertname: BulkheadDemandNotCovered
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: The workloads of chat could ask for more than it reserves.
              command: kubectl describe inferencereservation chat
              runbook_url: docs/on-call/alerts.md#bulkheaddemandnotcovered
      - {alertname: BulkheadDemandNotCovered, eval_time: 17m}

  - name: no spare, through a change of leader
    interval: 1m
    input_series:
      - {series: 'bulkhead_failover_ready{pool="chat", pod="a"}', values: 1 0+0x4 stale}
      - {series: 'bulkhead_failover_ready{pool="chat", pod="b"}', values: _x6 0+0x6 1}
      - {series: 'bulkhead_failover_ready{pool="search", pod="b"}', values: 1+0x15}
    alert_rule_test:
      - {alertname: BulkheadNoSpare, eval_time: 10m}
      - alertname: BulkheadNoSpare
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: Reservation chat could not absorb the failure that it declares.
              runbook_url: docs/on-call/alerts.md#bulkheadnospare
      - {alertname: BulkheadNoSpare, eval_time: 13m}

  - name: stranded
    interval: 1m
    input_series:
      - {series: 'bulkhead_stranded{pool="training"}', values: 1+0x16 0}
    alert_rule_test:
      - {alertname: BulkheadWorkloadStranded, eval_time: 14m}
      - alertname: BulkheadWorkloadStranded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {pool: training, severity: warning}
            exp_annotations:
              summary: A pod of training needs nodes that it may not use.
              runbook_url: docs/on-call/alerts.md#bulkheadworkloadstranded
      - {alertname: BulkheadWorkloadStranded, eval_time: 18m}

  - name: renewal blocked
    interval: 1m
    input_series:
      - {series: 'bulkhead_renewal_blocked{pool="chat"}', values: 0 1+0x11 0}
    alert_rule_test:
      - {alertname: BulkheadRenewalBlocked, eval_time: 10m}
      - alertname: BulkheadRenewalBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: Reservation chat cannot renew a node that has drifted or will soon expire.
              runbook_url: docs/on-call/alerts.md#bulkheadrenewalblocked
      - {alertname: BulkheadRenewalBlocked, eval_time: 13m}

  - name: replica split
    interval: 1m
    input_series:
      - {series: 'bulkhead_replica_split{pool="chat"}', values: 0 1+0x16 0}
    alert_rule_test:
      - {alertname: BulkheadReplicaSplit, eval_time: 15m}
      - alertname: BulkheadReplicaSplit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: A replica of chat runs across fabrics, and so is slower than it was sized for.
              runbook_url: docs/on-call/alerts.md#bulkheadreplicasplit
      - {alertname: BulkheadReplicaSplit, eval_time: 18m}

  - name: shortfall
    interval: 1m
    input_series:
      - {series: 'bulkhead_shortfall_gpus{pool="chat"}', values: 0 8+0x11 0}
    alert_rule_test:
      - {alertname: BulkheadShortfall, eval_time: 10m}
      - alertname: BulkheadShortfall
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pool: chat, severity: critical}
            exp_annotations:
              summary: Reservation chat is 8 GPUs short, and no node can be taken for it.
              runbook_url: docs/on-call/alerts.md#bulkheadshortfall
      - {alertname: BulkheadShortfall, eval_time: 13m}

  - name: not ready, for another reason than a shortfall
    interval: 1m
    input_series:
      - {series: 'bulkhead_pool_ready{pool="training"}', values: 0+0x16 1}
      - {series: 'bulkhead_pool_ready{pool="chat"}', values: 0+0x17}
      - {series: 'bulkhead_shortfall_gpus{pool="chat"}', values: 8+0x17}
    alert_rule_test:
      - {alertname: BulkheadPoolNotReady, eval_time: 14m}
      - alertname: BulkheadPoolNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: {pool: training, severity: warning}
            exp_annotations:
              summary: Pool training is not Ready, so its isolation is not confirmed.
              runbook_url: docs/on-call/alerts.md#bulkheadpoolnotready
      - {alertname: BulkheadPoolNotReady, eval_time: 17m}

  - name: a request, scraped without honor_labels, in one of several clusters
    interval: 1m
    input_series:
      - series: >-
          bulkhead_borrow_requested_gpus{cluster="eu", namespace="bulkhead-system", exported_namespace="research",
          borrow="tune", reservation="chat", requested_by="alice", terms="2h", purpose="{{ 1 }} <b>"}
        values: _ 16 stale
    alert_rule_test:
      - {alertname: BulkheadBorrowRequested, eval_time: 0m}
      - alertname: BulkheadBorrowRequested
        eval_time: 1m
        exp_alerts:
          - exp_labels: {cluster: eu, namespace: research, borrower_namespace: research, borrow: tune, reservation: chat,
                         requested_by: alice, terms: 2h, severity: warning, audience: approver}
            exp_annotations:
              summary: alice asks chat for 16 GPUs for 2h.
              reason: "{{ 1 }} <b>"
              command: bulkhead approve tune -n research --all-contexts
              runbook_url: docs/on-call/alerts.md#bulkheadborrowrequested
      - {alertname: BulkheadBorrowRequested, eval_time: 2m}

  - name: a loan that expires, and one that is recalled
    interval: 1m
    input_series:
      - {series: 'bulkhead_borrow_stop_timestamp_seconds{namespace="research", borrow="a"}', values: 1200.5+0x20 stale}
      - {series: 'bulkhead_borrow_recall_timestamp_seconds{namespace="vision", borrow="b", reservation="chat"}', values: _ 60+0x30}
    alert_rule_test:
      - {alertname: BulkheadBorrowExpiring, eval_time: 5m}
      - alertname: BulkheadBorrowExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {namespace: research, borrow: a, severity: warning, audience: borrower}
            exp_annotations:
              summary: The borrow research/a is about to end. Its pods may be stopped from 1970-01-01 00:20:00 UTC.
              command: bulkhead extend a -n research --by 1h --reason "Not finished yet"
              runbook_url: docs/on-call/alerts.md#bulkheadborrowexpiring
      - {alertname: BulkheadBorrowExpiring, eval_time: 21m}
      - {alertname: BulkheadBorrowRecalled, eval_time: 0m}
      - alertname: BulkheadBorrowRecalled
        eval_time: 1m
        exp_alerts:
          - exp_labels: {namespace: vision, borrow: b, reservation: chat, severity: warning, audience: borrower}
            exp_annotations:
              summary: The borrow vision/b was ended early, and chat takes its nodes back.
              command: kubectl describe breakglassborrow b -n vision
              runbook_url: docs/on-call/alerts.md#bulkheadborrowrecalled
      - {alertname: BulkheadBorrowRecalled, eval_time: 16m}

  - name: a standing borrow cannot be extended, so its alert offers no command
    interval: 1m
    input_series:
      - {series: 'bulkhead_borrow_stop_timestamp_seconds{namespace="research", borrow="a", standing="true"}', values: 600+0x5}
    alert_rule_test:
      - alertname: BulkheadBorrowExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {namespace: research, borrow: a, standing: "true", severity: warning, audience: borrower}
            exp_annotations:
              summary: >-
                The present loan of the standing borrow research/a is about to end. Its pods may be stopped from
                1970-01-01 00:10:00 UTC.
              command: ""
              runbook_url: docs/on-call/alerts.md#bulkheadborrowexpiring

  - name: one cluster hides no other
    interval: 1m
    input_series:
      - {series: 'bulkhead_leader{cluster="eu"}', values: 1+0x70}
      - {series: 'bulkhead_leader{cluster="us"}', values: 1 stale _x60 1}
      - {series: 'bulkhead_failover_ready{cluster="eu", pool="chat"}', values: 1+0x70}
      - {series: 'bulkhead_failover_ready{cluster="asia", pool="chat"}', values: 0+0x70}
    alert_rule_test:
      - alertname: BulkheadOperatorDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {cluster: us, severity: critical}
            exp_annotations:
              summary: No Bulkhead operator leads. The partition holds, but nothing heals and no other alert can fire.
              runbook_url: docs/on-call/alerts.md#bulkheadoperatordown
      - {alertname: BulkheadOperatorDown, eval_time: 62m}
      - alertname: BulkheadNoSpare
        eval_time: 60m
        exp_alerts:
          - exp_labels: {cluster: asia, pool: chat, severity: warning}
            exp_annotations:
              summary: Reservation chat could not absorb the failure that it declares.
              runbook_url: docs/on-call/alerts.md#bulkheadnospare

  - name: approval waiting
    interval: 1m
    input_series:
      - {series: 'bulkhead_approval_waiting_seconds{reservation="chat"}', values: 0+60x11 0}
    alert_rule_test:
      - {alertname: BulkheadApprovalWaiting, eval_time: 10m}
      - alertname: BulkheadApprovalWaiting
        eval_time: 11m
        exp_alerts:
          - exp_labels: {reservation: chat, severity: warning, audience: approver}
            exp_annotations:
              summary: A borrow from chat has waited 11m 0s for a decision.
              runbook_url: docs/on-call/alerts.md#bulkheadapprovalwaiting
      - {alertname: BulkheadApprovalWaiting, eval_time: 12m}

  - name: reclaim overdue
    interval: 1m
    input_series:
      - {series: 'bulkhead_borrows_overdue{reservation="chat"}', values: 0 1 1 0}
    alert_rule_test:
      - {alertname: BulkheadReclaimOverdue, eval_time: 1m}
      - alertname: BulkheadReclaimOverdue
        eval_time: 2m
        exp_alerts:
          - exp_labels: {reservation: chat, severity: critical}
            exp_annotations:
              summary: Nodes lent by chat are not back, and their deadline has passed.
              runbook_url: docs/on-call/alerts.md#bulkheadreclaimoverdue
      - {alertname: BulkheadReclaimOverdue, eval_time: 3m}

  - name: an intruder that stays
    interval: 1m
    input_series:
      - {series: 'bulkhead_intruders{pool="chat"}', values: 0 1+0x5 0}
    alert_rule_test:
      - {alertname: BulkheadIntruder, eval_time: 5m}
      - alertname: BulkheadIntruder
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: Pods that do not belong are running on the nodes of chat.
              runbook_url: docs/on-call/alerts.md#bulkheadintruder
      - {alertname: BulkheadIntruder, eval_time: 7m}

  - name: the first intruder to be evicted, and a later one
    interval: 1m
    input_series:
      - {series: 'bulkhead_evictions_total{pool="chat", reason="Intruder"}', values: _x3 1+0x26 2+0x20}
      - {series: 'bulkhead_evictions_total{pool="search", reason="Reclaim"}', values: 0+1x50}
    alert_rule_test:
      - {alertname: BulkheadIntruderEvicted, eval_time: 2m}
      - alertname: BulkheadIntruderEvicted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: A pod got past the guards of chat, and was evicted.
              runbook_url: docs/on-call/alerts.md#bulkheadintruderevicted
      - {alertname: BulkheadIntruderEvicted, eval_time: 20m}
      - alertname: BulkheadIntruderEvicted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {pool: chat, severity: warning}
            exp_annotations:
              summary: A pod got past the guards of chat, and was evicted.
              runbook_url: docs/on-call/alerts.md#bulkheadintruderevicted
      - {alertname: BulkheadIntruderEvicted, eval_time: 48m}

  - name: only a standby is left, and then nobody
    interval: 1m
    input_series:
      - {series: 'bulkhead_leader{pod="a"}', values: 1 stale _x8 1}
      - {series: 'bulkhead_leader{pod="b"}', values: 0+0x3 stale}
    alert_rule_test:
      - {alertname: BulkheadOperatorDown, eval_time: 5m}
      - alertname: BulkheadOperatorDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Bulkhead operator leads. The partition holds, but nothing heals and no other alert can fire.
              runbook_url: docs/on-call/alerts.md#bulkheadoperatordown
      - {alertname: BulkheadOperatorDown, eval_time: 10m}

  - name: passes fail
    interval: 1m
    input_series:
      - {series: 'bulkhead_passes_total{outcome="ok"}', values: 5+0x15 6+9x9}
      - {series: 'bulkhead_passes_total{outcome="error"}', values: 0+2x15 30+0x9}
    alert_rule_test:
      - {alertname: BulkheadOperatorFailing, eval_time: 9m}
      - alertname: BulkheadOperatorFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Bulkhead's leader is up, but its passes fail or have stopped.
              runbook_url: docs/on-call/alerts.md#bulkheadoperatorfailing
      - {alertname: BulkheadOperatorFailing, eval_time: 22m}

  - name: passes have stopped, which is no fault of a standby
    interval: 1m
    input_series:
      - {series: 'bulkhead_leader{pod="a"}', values: 1+0x25}
      - {series: 'bulkhead_last_pass_timestamp_seconds{pod="a"}', values: 0+0x22 1380+60x2}
      - {series: 'bulkhead_leader{pod="b"}', values: 0+0x25}
      - {series: 'bulkhead_last_pass_timestamp_seconds{pod="b"}', values: 0+0x25}
    alert_rule_test:
      - {alertname: BulkheadOperatorFailing, eval_time: 20m}
      - alertname: BulkheadOperatorFailing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Bulkhead's leader is up, but its passes fail or have stopped.
              runbook_url: docs/on-call/alerts.md#bulkheadoperatorfailing
      - {alertname: BulkheadOperatorFailing, eval_time: 24m}
