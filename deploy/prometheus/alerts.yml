groups:
  - name: gpuyard
    rules:
      - alert: GpuyardDown
        expr: up{job="gpuyard"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The server on {{ $labels.instance }} does not answer, so jobs and new leases fail."

      - alert: GpuyardGpuFaulty
        expr: gpuyard_device_state{state="faulty"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is faulty. Run `gpuyard doctor`."

      - alert: GpuyardMachineUnfit
        expr: gpuyard_findings{severity="error", code!="gpu_faulty"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is unfit for GPU work ({{ $labels.code }}). Run `gpuyard doctor`."

      - alert: GpuyardGpuUnreadable
        expr: gpuyard_gpu_readable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The driver gives no readings of {{ $labels.device }} on {{ $labels.instance }}."

      - alert: GpuyardGpuHot
        expr: gpuyard_gpu_temperature_celsius > 85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is at {{ $value }} C."

      - alert: GpuyardEccErrorsRising
        expr: increase(gpuyard_gpu_ecc_errors_total{kind="corrected"}[1h]) > 100
        labels: {severity: warning}
        annotations:
          summary: "The memory of {{ $labels.device }} on {{ $labels.instance }} needs many corrections."

      - alert: GpuyardWorkersCrashing
        expr: increase(gpuyard_worker_faults_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The worker of {{ $labels.device }} on {{ $labels.instance }} keeps failing. See the log."

      - alert: GpuyardCpuFallback
        expr: increase(gpuyard_cpu_fallbacks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Heavy work fell to the CPU on {{ $labels.instance }}. `gpuyard jobs` says why."

      - alert: GpuyardJobsWaiting
        expr: gpuyard_job_longest_wait_seconds > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "A job on {{ $labels.instance }} has waited over 15 minutes. `gpuyard jobs` says for what."

      - alert: GpuyardLeasesWaiting
        expr: gpuyard_lease_longest_wait_seconds > 4 * 3600
        labels: {severity: info}
        annotations:
          summary: "A lease on {{ $labels.instance }} has waited over four hours."

      - alert: GpuyardLeasedGpuIdle
        expr: |
          max_over_time(gpuyard_gpu_utilization_ratio[5m]) < 0.02
            and on (instance, device) gpuyard_device_state{state="leased"} == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is leased, but has long been idle."

      - alert: GpuyardForgottenLease
        expr: gpuyard_findings{code="forgotten_lease"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "A program on {{ $labels.instance }} holds GPU memory and does nothing. `gpuyard doctor` names it."

      - alert: GpuyardShareOverrun
        expr: gpuyard_findings{code="share_overrun"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A lease on {{ $labels.instance }} takes more memory than its share. `gpuyard doctor` names it."

      - alert: GpuyardGpuIdleWhileWaiting
        expr: gpuyard_findings{code="idle_while_waiting"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A GPU on {{ $labels.instance }} is idle while leases wait. `gpuyard doctor` says why."

      - alert: GpuyardUnleasedUse
        expr: gpuyard_gpu_unleased_processes > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is used without a lease."
