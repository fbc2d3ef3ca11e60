# For hack/guards.py. A name starts with the number of its guarantee in docs/concepts/guarantees.md.

- name: 1. Reserved nodes are known by name
  file: operator/bulkhead/render/node_rules.py
  code: "variables.reservation == '' || "
  without: "true || "
  test: e2e/test_isolation.py::test_no_manifest_gets_an_outsider_onto_a_reserved_node
- name: 1. A loan does not let in a waiting pod that is no borrower
  file: operator/bulkhead/planner/pod_actions/repairs.py
  code: if self._cluster.is_lent_to(pod.namespace, pool)
  without: if False
  test: e2e/test_elastic_loans.py::test_a_pod_that_got_past_admission_does_not_wait_for_a_loan_to_let_it_land
- name: 15. A namespace in no pool cannot name a burst node
  file: operator/bulkhead/render/node_rules.py
  code: " && !variables.takesABurstNode"
  without: ""
  test: e2e/test_neighbours.py::test_a_namespace_in_no_pool_cannot_name_a_burst_node
- name: 15. A namespace gets its reserved replicas back first
  file: operator/bulkhead/planner/demand/sizing.py
  code: _grant(claims, replicas, asked, most, had)
  without: pass
  test: e2e/test_neighbours.py::test_a_namespace_keeps_its_replicas_when_its_neighbour_grows_past_max_gpus
- name: 15. A quota leaves the neighbours' shares free
  file: operator/bulkhead/planner/limits/shares.py
  code: and self._shares[namespace] < self._shared
  without: and False
  test: e2e/test_neighbours.py::test_its_room_is_kept_with_the_operator_dead_and_after_a_restart_with_too_few_nodes
- name: 15. A pod with no GPU ranks below serving on reserved nodes
  file: operator/bulkhead/render/outranking.py
  code: "orValue(0) >= {"
  without: "orValue(0) < -{"
  test: e2e/test_neighbours.py::test_no_critical_pod_of_another_namespace_takes_servings_cpu_and_add_ons_still_run
- name: 1. Every validation (unit tier)
  file: operator/bulkhead/render/policy.py
  code: cel.untyped(holds)
  without: '"true"'
  test: tests/render
- name: 2. A node that serves stays
  file: operator/bulkhead/planner/state/cluster.py
  code: pool.served.union(pools.serving) if
  without: frozenset(pools.serving) if
  test: e2e/test_adoption.py::test_a_node_that_serves_stays_whatever_the_spec_says_and_deletion_waits_for_it
- name: 2. An old node is kept until another has taken its place
  file: operator/bulkhead/planner/allocation/renewal.py
  code: if not _can_do_without(cluster, allocator, old.node)
  without: if False
  test: e2e/test_renewal.py::test_an_old_node_is_released_only_once_another_has_taken_its_place
- name: 3. A taint is withheld
  file: operator/bulkhead/planner/node_actions/labelling.py
  code: return not stranded
  without: return True
  test: e2e/test_adoption.py::test_a_taint_is_withheld_while_the_device_plugin_could_not_come_back
- name: 4. The spare is kept empty
  file: operator/bulkhead/planner/node_actions/labelling.py
  code: taints.add(LAST_RESORT)
  without: pass
  test: e2e/test_pools.py::test_the_spare_stays_empty_while_there_is_room_and_absorbs_a_replica
- name: 4. A spare has at least the replica's GPUs
  file: operator/bulkhead/scheduling/gpus.py
  code: return not least or any(
  without: return True or any(
  test: e2e/test_gpu_kinds.py::test_a_spare_counts_only_with_the_replicas_gpus
- name: 5. A node that is out is replaced
  file: operator/bulkhead/planner/state/health.py
  code: clock.reached(state.out_since + delay)
  without: "False"
  test: e2e/test_healing.py::test_the_spare_absorbs_a_dead_node_and_the_cheapest_burst_node_replaces_it
- name: 6. The approver is not the requester
  file: charts/bulkhead/templates/approval-policy.yaml
  code: dyn(variables).caller != dyn(variables).requester
  without: "true"
  test: e2e/test_approval.py::test_only_a_second_person_with_the_verb_decides_and_it_is_final
- name: 7. No budget holds a reclaim up
  file: operator/bulkhead/planner/records/evictions.py
  code: force = not respects_pdb or
  without: force = respects_pdb and
  test: e2e/test_reclaim.py::test_an_expiring_job_gets_its_whole_grace_and_is_gone_on_time_past_its_budget
- name: 7. A borrower cannot be deleted slowly
  file: operator/bulkhead/render/loan_deletions.py
  code: "{_ASKED} <= variables.longest"
  without: "true"
  test: e2e/test_borrowers.py
- name: 7. A loan expires (unit tier)
  file: operator/bulkhead/render/loan_rules.py
  code: timestamp(time) < timestamp(variables.endsAt)
  without: timestamp(time) > timestamp(variables.endsAt)
  test: tests/render
- name: 8. Serving preempts
  file: operator/bulkhead/api/names.py
  code: "NONPREEMPTING_CLASSES: Final = ("
  without: "NONPREEMPTING_CLASSES: Final = (SERVING_CLASS,"
  test: e2e/test_reclaim.py::test_with_the_operator_dead_serving_starts_and_preempts_the_borrower
- name: 8. A node is held while it is emptied for a claim
  file: operator/bulkhead/planner/node_actions/labelling.py
  code: self._awaited = halves, holds,
  without: self._awaited = halves, {},
  test: e2e/test_dra.py::test_a_pod_gets_its_node_from_work_that_keeps_coming_back
- name: 9. Only differences are written
  file: operator/bulkhead/kube/write/syncer.py
  code: if body_of(_merged(wanted, body)) != body
  without: if True
  test: e2e/test_quiet.py::test_a_converged_cluster_gets_no_writes_even_from_a_new_operator
- name: 9. A quota that missed a pod is counted again
  file: operator/bulkhead/planner/plan.py
  code: recounts.ask(written)
  without: written
  test: e2e/test_recounts.py::test_a_quota_that_missed_a_pod_holds_its_limit_again
- name: 9. A quota that missed a claim is counted again
  file: operator/bulkhead/planner/limits/recounts.py
  code: request.number or 1
  without: "0"
  test: e2e/test_recounts.py::test_a_quota_that_missed_a_claim_holds_its_limit_again
- name: 10. A team's priority is capped
  file: operator/bulkhead/render/placement.py
  code: "variables.capped ?"
  without: "false ?"
  test: e2e/test_priorities.py::test_no_pod_of_a_team_outranks_serving_or_must_finish
- name: 10. Quotas count the right classes (unit tier)
  file: operator/bulkhead/render/limits.py
  code: '"NotIn" if limits.excludes else "In"'
  without: '"In" if limits.excludes else "NotIn"'
  test: tests/render
- name: 11. The serving quota is far above the peak
  file: operator/bulkhead/planner/limits/serving_quota.py
  code: _GENERATIONS = 3
  without: _GENERATIONS = 1
  test: e2e/test_serving_starts.py::test_no_quota_refuses_the_replacements_of_two_dead_nodes
- name: 11. Waiting pods are put right
  file: operator/bulkhead/planner/pod_actions/repairs.py
  code: if seen and UNBOUND in cluster.snapshot.pods
  without: if seen and False
  test: e2e/test_serving_starts.py::test_pods_that_missed_their_placement_are_put_right
- name: 12. A refused replica is reported
  file: operator/bulkhead/planner/status/replicas.py
  code: (controller := workload.controller) is None
  without: "True"
  test: e2e/test_serving_first.py::test_status_doctor_and_why_name_what_keeps_a_replica_from_starting
- name: 12. ServingReady is false past the progress deadline
  file: operator/bulkhead/planner/status/serving.py
  code: "if late or overdue:"
  without: "if False:"
  test: e2e/test_outcomes.py::test_serving_is_not_ready_past_its_progress_deadline
- name: 12. ServingReady is false at once for a crash loop or a failed pull
  file: operator/bulkhead/planner/status/serving.py
  code: lacking or self._fault(wanted, unready, ready)
  without: lacking
  test: e2e/test_outcomes.py::test_a_crash_loop_and_a_failed_pull_count_at_once
- name: 5. A node that keeps rejecting pods is closed
  file: operator/bulkhead/planner/state/rejections.py
  code: may_close=room > 0
  without: may_close=False
  test: e2e/test_outcomes.py::test_a_node_that_keeps_rejecting_pods_is_closed_and_replaced
- name: 12. The model sees other controllers' taints
  file: operator/bulkhead/planner/fit/node_view.py
  code: taints, label = obj.foreign_taints,
  without: taints, label = (),
  test: e2e/test_serving_first.py::test_healing_passes_over_what_serving_cannot_use_and_outlives_an_absurd_grace_period
- name: 13. A grace period cannot overflow a time
  file: operator/bulkhead/kube/parse/records.py
  code: min(grace, LONGEST_GRACE)
  without: grace
  test: e2e/test_serving_first.py::test_healing_passes_over_what_serving_cannot_use_and_outlives_an_absurd_grace_period
- name: 14. A node whose labels are locked is passed over
  file: operator/bulkhead/planner/allocation/allocator.py
  code: self._resource) or node.name in cluster.snapshot.refused_nodes
  without: self._resource)
  test: e2e/test_serving_first.py::test_healing_passes_over_what_serving_cannot_use_and_outlives_an_absurd_grace_period
- name: 10. No Kueue job evicts another team's must-finish work (unit tier)
  file: operator/bulkhead/render/kueue.py
  code: names.PRIORITIES[names.HIGH_BURST_CLASS]
  without: 10**9
  test: tests/render/test_kueue.py
- name: 12. A ceiling that is not understood is not covered
  file: operator/bulkhead/planner/status/workloads.py
  code: "*pool.discovery.scaling.passed_over(pool.served, sources)"
  without: "*()"
  test: e2e/test_ceilings.py::test_demand_is_not_covered_beside_an_autoscaler_that_was_passed_over
- name: 10. No team reclaims another's must-finish work (unit tier)
  file: operator/bulkhead/planner/limits/guarantees.py
  code: give(pod.namespace, fabric, pool.gpus_for(pod))
  without: pass
  test: tests/planner/test_guarantees.py
- name: 14. Work on a node that is taken may finish
  file: operator/bulkhead/planner/fit/serving_pods.py
  code: return self.why_it_cannot_finish(pod) is None
  without: return False
  test: e2e/test_finishing.py::test_a_higher_ceiling_evicts_nothing_until_a_replica_needs_the_room
- name: 14. The gate lets through only the evictions that a failure needs
  file: operator/bulkhead/planner/pod_actions/gate.py
  code: if eviction.pod.uid in needed
  without: if needed is not None
  test: e2e/test_finishing.py::test_a_higher_ceiling_evicts_nothing_until_a_replica_needs_the_room
- name: 14. An idle node takes the place of one that is finishing
  file: operator/bulkhead/planner/allocation/allocator.py
  code: if not busy or pool.obj.deleting
  without: if True
  test: e2e/test_finishing.py::test_a_new_node_takes_the_place_of_one_that_is_finishing
- name: 14. Evictions that do not help are not repeated
  file: operator/bulkhead/planner/pod_actions/gate.py
  code: in_vain = _in_vain(cluster, displacing)
  without: in_vain = set()
  test: e2e/test_finishing.py::test_pods_that_take_back_each_emptied_node_are_evicted_once_at_most
- name: 14. A recall takes only the nodes that are needed
  file: operator/bulkhead/planner/borrows/recalls.py
  code: for node in needed)
  without: for node in lent)
  test: e2e/test_elastic_loans.py::test_one_more_replica_recalls_one_node_and_the_loan_grows_back
- name: 7. A trough pod is let onto a loan only with its deadline
  file: operator/bulkhead/planner/borrows/trough.py
  code: deadline=min(left, pod.deadline or left)
  without: deadline=10**6
  test: e2e/test_elastic_loans.py::test_a_trough_pod_gets_the_loans_deadline_before_it_has_a_node
- name: 11. No patch holds a struct of the pod (unit tier)
  file: operator/bulkhead/render/patch.py
  code: .orValue([]).map(v, v))
  without: .orValue([]))
  test: tests/render/test_patches.py
- name: 12. The probe's pods pass through the patches
  file: operator/bulkhead/kube/probe/prober.py
  code: group.samples, answer)
  without: (), answer)
  test: e2e/test_probers.py::test_a_patch_that_begins_to_fail_is_found_at_rest_and_its_repair_is_seen
- name: 12. A pool whose patch is missing is not Ready
  file: operator/bulkhead/planner/status/pools.py
  code: seen.mutation != self.admission.mutation
  without: "False"
  test: e2e/test_probers.py::test_a_pool_whose_pods_lose_their_patch_is_not_ready_and_doctor_fails
- name: 10. A PodGroup's members keep their priority (unit tier)
  file: operator/bulkhead/render/policy.py
  code: has(dyn(object).spec.schedulingGroup)
  without: "false"
  test: tests/render/test_patches.py
- name: 14. A restart deletes no waiting pod
  file: operator/bulkhead/kube/probe/prober.py
  code: if written else now
  without: if False else now
  test: e2e/test_probers.py::test_a_restart_deletes_no_waiting_pod_that_was_created_under_the_rules_in_force
- name: 12. A dry run has the label that LeaderWorkerSet's webhook selects on
  file: operator/bulkhead/kube/parse/next_pods.py
  code: "{groups.SET_NAME: name, "
  without: "{"
  test: e2e/test_leader_worker_sets.py::test_a_webhook_that_is_down_is_reported_and_one_that_is_up_refuses_no_dry_run
- name: 4. An exclusive replica's spare lies in another domain
  file: operator/bulkhead/scheduling/simulate.py
  code: "if pod_set.exclusive:"
  without: "if False:"
  test: e2e/test_leader_worker_sets.py::test_exclusive_topology_gets_its_surge_and_its_spare_in_other_domains
- name: 11. A leader with no GPU starts with the operator dead
  file: operator/bulkhead/render/group_placement.py
  code: variables.reserved > 0 && variables.hasRoom
  without: "false"
  test: e2e/test_leader_worker_sets.py::test_a_leader_with_no_gpu_lands_where_its_workers_can_run_even_with_the_operator_dead
- name: 11. A replica stays within one fabric
  file: operator/bulkhead/render/group_placement.py
  code: variables.hasGpus && size(variables.fabrics) > 0
  without: "false"
  test: e2e/test_leader_worker_sets.py::test_fabric_label_keeps_each_replica_within_one_fabric_and_never_from_starting
- name: 9. The replica prober outlives the Lease
  file: operator/bulkhead/kube/probe/replica_prober.py
  code: suppress(NotLeader)
  without: suppress()
  test: e2e/test_probers.py::test_the_replica_prober_outlives_the_loss_of_the_lease
- name: 1. Only the operator lets a pod onto a pool's loan (unit tier)
  file: operator/bulkhead/render/pod_rules.py
  code: "({let_in}) && {_IS_THE_OPERATOR})"
  without: "({let_in}))"
  test: tests/render/test_pool_loans.py
- name: 7. A pod on a pool's loan cannot be deleted slowly (unit tier)
  file: operator/bulkhead/render/loan_deletions.py
  code: "{_on_a_pools_loan(config)}"
  without: "false"
  test: tests/render/test_pool_loans.py
- name: 16. A burst pool gives a node back
  file: operator/bulkhead/planner/allocation/assignment.py
  code: if node in awaited else
  without: if False else
  test: e2e/test_runs_again.py::test_a_model_on_other_gpus_comes_back_from_zero_and_training_has_its_node_meanwhile
- name: 16. A pod with no GPU is let in
  file: operator/bulkhead/planner/plan.py
  code: "*without_gpus.tolerations(cluster, allocation),"
  without: ""
  test: e2e/test_runs_again.py::test_pods_with_no_gpu_come_onto_the_pools_only_once_the_other_nodes_are_full
- name: 16. The check names what is stranded (unit tier)
  file: operator/bulkhead/diagnose/plan/harms.py
  code: base.stranded, result.stranded
  without: (), ()
  test: tests/diagnose/plan/test_runs_again.py
- name: 17. A placeholder outranks the pods that wait
  file: operator/bulkhead/render/placeholder.py
  code: "names.PLACEHOLDER_CLASS"
  without: "names.TROUGH_CLASS"
  test: e2e/test_autoscalers.py::test_waiting_pods_and_placeholders_ask_once_between_them_also_after_a_restore
- name: 17. What was spent is read from the nodes
  file: operator/bulkhead/planner/allocation/node_supply.py
  code: "node.obj.managed.provisioned_for == pool.name or"
  without: "False or"
  test: e2e/test_autoscalers.py::test_waiting_pods_and_placeholders_ask_once_between_them_also_after_a_restore
- name: 17. A pod beyond the reservation asks for no node
  file: operator/bulkhead/planner/pod_actions/scale_up_delay.py
  code: "if short <= 0"
  without: "if False"
  test: e2e/test_autoscalers.py::test_a_pod_beyond_max_gpus_gets_no_node
- name: 17. Serving gets a pinned node with the operator dead
  file: operator/bulkhead/planner/limits/policies.py
  code: " and not is_pinned"
  without: ""
  test: e2e/test_autoscalers.py::test_a_serving_pod_gets_a_pinned_node_with_the_operator_dead
- name: 17. A starting node is not asked for again
  file: operator/bulkhead/planner/allocation/provisioning.py
  code: "in self._unready[: len(lacking)]"
  without: "in ()"
  test: e2e/test_autoscalers.py::test_a_node_with_a_startup_taint_is_on_its_way
- name: 17. A node of no use starts a pause
  file: operator/bulkhead/planner/allocation/provisioning.py
  code: "if not failed or"
  without: "if True or"
  test: e2e/test_autoscalers.py::test_a_burst_pool_asks_for_what_its_pod_needs_and_backs_off_from_a_node_of_no_use
- name: 17. A node is asked for before training loses one
  file: operator/bulkhead/planner/allocation/allocator.py
  code: "if not pool.provisioning or not supply or"
  without: "if True or"
  test: e2e/test_autoscalers.py::test_a_reservation_gets_its_spare_from_the_autoscaler_and_training_runs_on
- name: 15. An on-demand pool does not raise a team's usual limit (unit tier)
  file: operator/bulkhead/planner/limits/quotas.py
  code: None if usual.is_guarded else usual.quota
  without: None
  test: tests/planner/test_usual_pools.py
- name: 12. The operator notices a restore of etcd
  file: operator/bulkhead/kube/cache/kind_cache.py
  code: self.went_back |= int(version) < newest
  without: pass
  test: e2e/test_restore.py::test_an_api_server_that_was_not_restarted_after_a_restore_is_named
- name: 13. A tenant's number fails no reconcile
  file: operator/bulkhead/api/reservation.py
  code: min(gpus, _LARGEST)
  without: gpus
  test: e2e/test_ceilings.py::test_one_tenants_absurd_numbers_are_reported_and_stop_no_pool
