# Alerts for the hubs of one fleet, scraped as the job "waveguide". Only a leader's figures of the fleet are current.
groups:
- name: waveguide
  rules:
  - alert: WaveguideHubDown
    expr: up{job="waveguide"} == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The hub {{ $labels.instance }} does not answer.
  - alert: WaveguideNoLeader
    expr: absent(waveguide_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No hub decides. Rollouts stand still, and nodes that are on trial will revert.
  - alert: WaveguideStoreFailing
    expr: rate(waveguide_store_write_errors_total[2m]) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The hub {{ $labels.instance }} cannot write to its store. Check its disk or its API server.
  - alert: WaveguideEngineSlow
    expr: rate(waveguide_engine_round_seconds_sum[10m]) / rate(waveguide_engine_round_seconds_count[10m]) > 2
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A round of the hub {{ $labels.instance }} takes over 2 s on average.
  - alert: WaveguideRestoreNotReleased
    expr: waveguide_restored == 1 and on (instance) waveguide_leader == 1
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The hub was restored, and gives no orders until the MaintenanceWindow "restored" is deleted.
  - alert: WaveguideRolloutStopped
    expr: waveguide_rollouts{phase=~"Halted|RollingBack"} > 0 and on (instance) waveguide_leader == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: A rollout is {{ $labels.phase }}. "waveguide status" names it.
  - alert: WaveguideClustersUnavailable
    expr: |
      sum by (instance) (waveguide_clusters{available="false"}) / sum by (instance) (waveguide_clusters) > 0.1
      and on (instance) waveguide_leader == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of the clusters are unavailable."
  - alert: WaveguideNodesUnreachable
    expr: |
      sum by (instance) (waveguide_nodes{available="false"}) / sum by (instance) (waveguide_nodes) > 0.1
      and on (instance) waveguide_leader == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of the nodes are unreachable."
  - alert: WaveguideAgentsRefused
    expr: rate(waveguide_agent_refusals_total{reason!~"CertificateExpired|NotAccepted"}[5m]) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The hub {{ $labels.instance }} keeps turning agents away, for the reason {{ $labels.reason }}.
  - alert: WaveguideGitSyncFailing
    expr: increase(waveguide_git_syncs_total{result!="Synced"}[15m]) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: A GitSource keeps ending as {{ $labels.result }}. "waveguide get sources" names it.
