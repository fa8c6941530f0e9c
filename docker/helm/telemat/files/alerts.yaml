# Prometheus alert rules for telemat. docs/monitoring.md describes them.
groups:
  - name: telemat
    rules:
      - alert: TelematDown
        expr: up{job=~".*telemat.*"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Read the server's log. If it is running, check Prometheus' token.

      - alert: TelematNotReady
        expr: telemat_ready == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is not accepting jobs"
          description: The note in its status says why. Restart it.

      - alert: TelematRestarted
        expr: increase(telemat_restarts_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} restarted after a device fault"
          description: Only durable tensors survived. Find the fault in the log, and check the GPU.

      - alert: TelematDamagedFiles
        expr: telemat_damaged_files > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has damaged files: {{ $value }}"
          description: The status lists them. Restore them, or replace or delete the tensors.

      # A series appears with its first error, which increase() alone would miss.
      - alert: TelematServerErrors
        expr: |
          increase(telemat_job_errors_total{reason=~"INTERNAL|DISK_ERROR|DISK_FULL"}[15m]) > 0
          or (
            telemat_job_errors_total{reason=~"INTERNAL|DISK_ERROR|DISK_FULL"}
            unless last_over_time(telemat_job_errors_total[1h] offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: "Jobs failed with {{ $labels.reason }} on {{ $labels.instance }}"
          description: The fault is the server's. Read its log, and check the data folder's disk.

      - alert: TelematOverloaded
        expr: |
          sum without (tenant, reason) (
            rate(telemat_job_errors_total{reason=~"BUSY|OUT_OF_MEMORY"}[5m])
          ) / sum without (tenant, operation, outcome) (rate(telemat_jobs_total[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} turns away {{ $value | humanizePercentage }} of jobs"
          description: Free some memory, set quotas, raise the queue's limits or add a server.

      - alert: TelematJobsWaiting
        expr: |
          histogram_quantile(0.9, rate(telemat_job_stage_seconds_bucket{stage="queue"}[5m])) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Jobs of {{ $labels.tenant }} wait over 10 s on {{ $labels.instance }}"
          description: See who takes the devices' time. Change the weights, or add devices.

      - alert: TelematGpuMemoryErrors
        expr: telemat_device_ecc_errors_total{kind="uncorrected"} > 0
        labels:
          severity: critical
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} has uncorrected errors"
          description: Stop the server, and reset or replace the GPU.

      - alert: TelematGpuHot
        expr: telemat_device_temperature_celsius > 85
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} is at {{ $value }} C"
          description: Check the node's cooling.
