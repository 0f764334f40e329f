# For `promtool test rules`: the alerts whose expressions are more than a threshold.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'gpuyard_device_state{device="idle", state="leased"}', values: 1+0x40}
      - {series: 'gpuyard_device_state{device="used", state="leased"}', values: 1+0x40}
      - {series: 'gpuyard_device_state{device="free", state="leased"}', values: 0+0x40}
      - {series: 'gpuyard_gpu_utilization_ratio{device="idle"}', values: 0+0x40}
      - {series: 'gpuyard_gpu_utilization_ratio{device="used"}', values: 0+0x20 0.9 0+0x20}
      - {series: 'gpuyard_gpu_utilization_ratio{device="free"}', values: 0+0x40}
      - {series: gpuyard_cpu_fallbacks_total, values: 0+0x5 1+0x35}
      - {series: 'gpuyard_worker_faults_total{device="once"}', values: 0+0x5 1+0x35}
      - {series: 'gpuyard_worker_faults_total{device="often"}', values: 0+1x10 10+0x30}
    promql_expr_test:
      - expr: count by (alertname, device) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="GpuyardCpuFallback"}', value: 1}
          - {labels: '{alertname="GpuyardWorkersCrashing", device="often"}', value: 1}
      - expr: count by (alertname, device) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="GpuyardLeasedGpuIdle", device="idle"}', value: 1}
  # A finding has no series while it does not hold.
  - interval: 1m
    input_series:
      - {series: 'gpuyard_findings{instance="long", code="forgotten_lease"}', values: 1+0x40}
      - {series: 'gpuyard_findings{instance="long", code="share_overrun"}', values: 1+0x40}
      - {series: 'gpuyard_findings{instance="long", code="idle_while_waiting"}', values: 3+0x40}
      - {series: 'gpuyard_findings{instance="brief", code="idle_while_waiting"}', values: 1+0x10 stale 1+0x10 stale}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="GpuyardShareOverrun", instance="long"}', value: 1}
          - {labels: '{alertname="GpuyardGpuIdleWhileWaiting", instance="long"}', value: 1}
      - expr: count by (instance) (ALERTS{alertname="GpuyardForgottenLease", alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{instance="long"}', value: 1}
