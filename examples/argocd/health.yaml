# Health checks for Bulkhead's three kinds. Merge them into Argo CD's settings:
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file health.yaml
#
# Argo CD starts the next sync wave only when every resource is Healthy, and fails the sync on one that is Degraded. So a
# resource that waits for capacity or for a person is Healthy, and its message says what it lacks. The alerts report those.
# A reservation is Healthy beside a serving workload that is not ready, too: a later wave may hold that workload's fix.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  resource.customizations.health.bulkhead.dev_InferenceReservation: &pool |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, tainted, failover = conditions.Ready, conditions.Tainted, conditions.FailoverReady

    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator."}
    end
    if ready.status ~= "True" then
      local byReason = {
        NodesPending = "Progressing", QuotasPending = "Progressing", PoliciesPending = "Progressing", Deleting = "Progressing",
        Shortfall = "Healthy", NoNodes = "Healthy", DeviceClassUnknown = "Healthy",
      }
      return {status = byReason[ready.reason] or "Degraded", message = ready.message}
    end
    local serving = conditions.ServingReady
    if serving ~= nil and serving.status == "False" then
      return {status = "Healthy", message = serving.message}
    end
    if tainted ~= nil and tainted.reason == "TaintWithheld" then
      return {status = "Healthy", message = tainted.message}
    end
    if failover ~= nil and failover.status == "False" then
      return {status = "Healthy", message = failover.message}
    end
    return {status = "Healthy", message = ready.message}
  resource.customizations.health.bulkhead.dev_BurstPool: *pool
  resource.customizations.health.bulkhead.dev_BreakGlassBorrow: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, overdue = conditions.Ready, conditions.Overdue

    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator."}
    end
    if overdue ~= nil and overdue.status == "True" then
      return {status = "Degraded", message = overdue.message}
    end
    if ready.status == "True" then
      return {status = "Healthy", message = ready.message}
    end
    if ready.reason == "ApprovalUnguarded" then
      return {status = "Degraded", message = ready.message}
    end
    local waiting = {AwaitingApproval = true, OutsideWindow = true, NothingToLend = true}
    return {status = waiting[ready.reason] and "Healthy" or "Progressing", message = ready.message}
