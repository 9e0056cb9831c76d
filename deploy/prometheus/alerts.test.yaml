# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
- name: a sound leader, and a follower whose old figures do not count
  interval: 1m
  input_series:
  - {series: 'up{job="waveguide", instance="a"}', values: 1x90}
  - {series: 'waveguide_leader{instance="a"}', values: 1x90}
  - {series: 'waveguide_clusters{instance="a", available="true"}', values: 95x90}
  - {series: 'waveguide_clusters{instance="a", available="false"}', values: 5x90}
  - {series: 'waveguide_nodes{instance="a", available="false"}', values: 0x90}
  - {series: 'waveguide_git_syncs_total{instance="a", result="Synced"}', values: 0+1x90}
  - {series: 'waveguide_leader{instance="b"}', values: 0x90}
  - {series: 'waveguide_rollouts{instance="b", phase="Halted"}', values: 1x90}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 80m, exp_samples: []}
- name: everything is wrong with a leader
  interval: 1m
  input_series:
  - {series: 'waveguide_leader{instance="a"}', values: 1x90}
  - {series: 'waveguide_store_write_errors_total{instance="a"}', values: 0+9x90}
  - {series: 'waveguide_engine_round_seconds_sum{instance="a"}', values: 0+60x90}
  - {series: 'waveguide_engine_round_seconds_count{instance="a"}', values: 0+10x90}
  - {series: 'waveguide_restored{instance="a"}', values: 1x90}
  - {series: 'waveguide_rollouts{instance="a", phase="Halted"}', values: 1x90}
  - {series: 'waveguide_clusters{instance="a", available="false"}', values: 5x90}
  - {series: 'waveguide_nodes{instance="a", available="false"}', values: 5x90}
  - {series: 'waveguide_agent_refusals_total{instance="a", reason="BadToken"}', values: 0+60x90}
  - {series: 'waveguide_git_syncs_total{instance="a", result="FetchFailed"}', values: 0+1x90}
  promql_expr_test:
  - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
    eval_time: 80m
    exp_samples: [{labels: "{}", value: 8}]
- name: the only hub is down
  interval: 1m
  input_series:
  - {series: 'up{job="waveguide", instance="a"}', values: 0x10}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 10m
    exp_samples:
    - {labels: '{alertname="WaveguideHubDown"}', value: 1}
    - {labels: '{alertname="WaveguideNoLeader"}', value: 1}
