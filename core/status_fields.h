// The plain fields of the status types, listed once for every conversion of them.
#pragma once

// clang-format off
#define TELEMAT_SERVER_FIELDS(X) \
  X(version) X(ready) X(note) X(uptime_seconds) X(jobs) X(leases) X(leased_tensors) \
  X(named_tensors) X(uploads) X(shared_memory_bytes) X(spilled_bytes) X(restarts)

#define TELEMAT_TENANT_FIELDS(X) \
  X(name) X(weight) X(memory_used_bytes) X(disk_used_bytes) X(device_seconds) X(jobs) X(leases) \
  X(leased_tensors) X(named_tensors) X(uploads) X(uploaded_bytes) X(downloaded_bytes)

#define TELEMAT_RECENT_JOB_FIELDS(X) \
  X(id) X(tenant) X(summary) X(error_reason) X(age_seconds) X(total_seconds) X(queue_seconds) \
  X(transfer_seconds) X(compute_seconds)

#define TELEMAT_TENANT_QUOTAS(X) X(memory_quota_bytes) X(disk_quota_bytes)

#define TELEMAT_DEVICE_FIELDS(X) \
  X(index) X(backend) X(name) X(uuid) X(pci_id) X(compute_capability) X(multiprocessors) \
  X(clock_mhz) X(memory_clock_mhz) X(memory_bus_bits) X(memory_total_bytes) X(l2_cache_bytes) \
  X(copy_engines) X(driver_version) X(driver_cuda_version) X(runtime_version) \
  X(memory_limit_bytes) X(memory_used_bytes) X(replica_bytes) X(pinned_used_bytes) X(queued_jobs) \
  X(running_jobs) X(queued_steps) X(queued_copies) X(finished_jobs) X(built_kernels) X(busy_seconds)

#define TELEMAT_LINK_FIELDS(X) X(source) X(destination) X(direct) X(note) X(moved_bytes)

#define TELEMAT_DEVICE_READINGS(X) \
  X(utilization_percent) X(temperature_celsius) X(power_watts) X(power_limit_watts) \
  X(ecc_corrected_errors) X(ecc_uncorrected_errors)
// clang-format on
