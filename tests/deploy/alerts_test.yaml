# For `promtool test rules`. Series have a sample a minute. In each test `a` is in trouble, and the
# other instances come close.
rule_files:
  - ../../docker/helm/telemat/files/alerts.yaml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="prod-telemat", instance="a"}', values: 1 0 0 0 0 1}
      - {series: 'up{job="prod-telemat", instance="b"}', values: 1 1 0 0 1 1}
      - {series: 'up{job="node", instance="c"}', values: 0 0 0 0 0 0}
    alert_rule_test:
      - {alertname: TelematDown, eval_time: 2m}
      - alertname: TelematDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: prod-telemat, instance: a}
            exp_annotations:
              summary: a cannot be scraped
              description: Read the server's log. If it is running, check Prometheus' token.
      - {alertname: TelematDown, eval_time: 5m}

  - interval: 1m
    input_series:
      - {series: 'telemat_ready{instance="a"}', values: 1 0+0x10}
      - {series: 'telemat_ready{instance="b"}', values: 1 1 1 0+0x10}
    alert_rule_test:
      - alertname: TelematNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a is not accepting jobs
              description: The note in its status says why. Restart it.

  # b restarted long ago, and c was replaced by a new process.
  - interval: 1m
    input_series:
      - {series: 'telemat_restarts_total{instance="a"}', values: 0 0 stale 1+0x20}
      - {series: 'telemat_restarts_total{instance="b"}', values: 2+0x20}
      - {series: 'telemat_restarts_total{instance="c"}', values: 2 2 0+0x20}
    alert_rule_test:
      - alertname: TelematRestarted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a restarted after a device fault
              description: >-
                Only durable tensors survived. Find the fault in the log, and check the GPU.
      - {alertname: TelematRestarted, eval_time: 20m}

  - interval: 1m
    input_series:
      - {series: 'telemat_damaged_files{instance="a"}', values: 0 2}
      - {series: 'telemat_damaged_files{instance="b"}', values: 1 0}
    alert_rule_test:
      - alertname: TelematDamagedFiles
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a has damaged files: 2"
              description: The status lists them. Restore them, or replace or delete the tensors.

  # The first error ever, and a later one. Those of b are its clients' own.
  - interval: 1m
    input_series:
      - series: telemat_job_errors_total{instance="a", reason="DISK_FULL"}
        values: _ _ 1+0x27 2+0x30
      - {series: 'telemat_job_errors_total{instance="b", reason="BAD_AXIS"}', values: 1+9x60}
    alert_rule_test:
      - alertname: TelematServerErrors
        eval_time: 2m
        exp_alerts: &disk_full
          - exp_labels: {severity: warning, instance: a, reason: DISK_FULL}
            exp_annotations:
              summary: Jobs failed with DISK_FULL on a
              description: >-
                The fault is the server's. Read its log, and check the data folder's disk.
      - {alertname: TelematServerErrors, eval_time: 25m}
      - {alertname: TelematServerErrors, eval_time: 31m, exp_alerts: *disk_full}
      - {alertname: TelematServerErrors, eval_time: 50m}

  - interval: 1m
    input_series:
      - {series: 'telemat_jobs_total{instance="a", outcome="succeeded"}', values: 0+80x20}
      - {series: 'telemat_jobs_total{instance="a", outcome="refused"}', values: 0+20x20}
      - {series: 'telemat_job_errors_total{instance="a", reason="BUSY"}', values: 0+4x20}
      - {series: 'telemat_job_errors_total{instance="a", reason="OUT_OF_MEMORY"}', values: 0+4x20}
      - {series: 'telemat_jobs_total{instance="b", outcome="refused"}', values: 0+100x20}
      - {series: 'telemat_job_errors_total{instance="b", reason="BUSY"}', values: 0+4x20}
      - {series: 'telemat_job_errors_total{instance="b", reason="BAD_AXIS"}', values: 0+96x20}
    alert_rule_test:
      - {alertname: TelematOverloaded, eval_time: 9m}
      - alertname: TelematOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a turns away 8% of jobs
              description: Free some memory, set quotas, raise the queue's limits or add a server.

  # A fifth of a's jobs wait over 10 s, and a twentieth of b's. Those of c are merely long.
  - interval: 1m
    input_series:
      - series: telemat_job_stage_seconds_bucket{instance="a", tenant="t", stage="queue", le="10"}
        values: 0+80x20
      - series: telemat_job_stage_seconds_bucket{instance="a", tenant="t", stage="queue", le="30"}
        values: 0+100x20
      - series: telemat_job_stage_seconds_bucket{instance="a", tenant="t", stage="queue", le="+Inf"}
        values: 0+100x20
      - series: telemat_job_stage_seconds_bucket{instance="b", stage="queue", le="10"}
        values: 0+95x20
      - series: telemat_job_stage_seconds_bucket{instance="b", stage="queue", le="30"}
        values: 0+100x20
      - series: telemat_job_stage_seconds_bucket{instance="b", stage="queue", le="+Inf"}
        values: 0+100x20
      - series: telemat_job_stage_seconds_bucket{instance="c", stage="compute", le="30"}
        values: 0+0x20
      - series: telemat_job_stage_seconds_bucket{instance="c", stage="compute", le="+Inf"}
        values: 0+100x20
    alert_rule_test:
      - {alertname: TelematJobsWaiting, eval_time: 14m}
      - alertname: TelematJobsWaiting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, tenant: t, stage: queue}
            exp_annotations:
              summary: Jobs of t wait over 10 s on a
              description: See who takes the devices' time. Change the weights, or add devices.

  - interval: 1m
    input_series:
      - series: telemat_device_ecc_errors_total{instance="a", device="1", kind="uncorrected"}
        values: 0 1
      - series: telemat_device_ecc_errors_total{instance="b", device="0", kind="corrected"}
        values: 0 7
    alert_rule_test:
      - {alertname: TelematGpuMemoryErrors, eval_time: 0m}
      - alertname: TelematGpuMemoryErrors
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, device: "1", kind: uncorrected}
            exp_annotations:
              summary: Device 1 of a has uncorrected errors
              description: Stop the server, and reset or replace the GPU.

  - interval: 1m
    input_series:
      - {series: 'telemat_device_temperature_celsius{instance="a", device="0"}', values: 88+0x12}
      - {series: 'telemat_device_temperature_celsius{instance="b", device="0"}', values: 80+1x12}
    alert_rule_test:
      - alertname: TelematGpuHot
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "0"}
            exp_annotations:
              summary: Device 0 of a is at 88 C
              description: Check the node's cooling.
