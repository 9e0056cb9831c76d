# Health checks for Argo CD, as a merge patch of its ConfigMap argocd-cm.
data:
  resource.customizations.health.waveguide.dev_Rollout: |
    local status = obj.status or {}
    local reason, message = "", "The hub has not looked at it yet"
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Progressing" then
        reason, message = condition.reason, condition.message
      end
    end
    local ended = {Complete = "Healthy", Failed = "Degraded", Aborted = "Degraded", RolledBack = "Degraded"}
    local health = "Progressing"
    if ended[status.phase or ""] then
      health = ended[status.phase]
    elseif status.observedGeneration ~= obj.metadata.generation then
      health = "Progressing"
    elseif status.phase == "Halted" or status.phase == "RollingBack" then
      health = "Degraded"
    elseif reason == "InvalidSpec" or reason == "Unsupported" then
      health = "Degraded"
    elseif reason == "Paused" or reason == "AwaitingApproval" then
      health = "Suspended"
    end
    return {status = health, message = message}
  resource.customizations.health.ran.openshift.io_ClusterGroupUpgrade: |
    local health = {status = "Progressing", message = "The hub has not looked at it yet"}
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.type == "Succeeded" then
        return {status = condition.status == "True" and "Healthy" or "Degraded", message = condition.message}
      end
      health.message = condition.message
    end
    if obj.spec.enable == false then
      health.status = "Suspended"
    end
    return health
  # Drift under an inform policy is what a rollout is for, so it must not hold up the sync that brings the rollout.
  resource.customizations.health.policy.open-cluster-management.io_Policy: |
    local verdict = (obj.status or {}).compliant
    local enforces = obj.spec.remediationAction == "enforce" or obj.spec.remediationAction == "Enforce"
    if enforces and verdict == "NonCompliant" then
      return {status = "Degraded", message = verdict}
    end
    return {status = "Healthy", message = verdict or "No verdict yet"}
