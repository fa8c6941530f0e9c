// The status of a server and its devices. status_service.proto describes each field.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "telemat/job.h"

namespace telemat {

struct DeviceStatus {
  std::uint32_t index = 0;
  std::string backend;
  std::string name;
  std::string uuid;
  std::string pci_id;
  std::string compute_capability;
  std::uint32_t multiprocessors = 0;
  std::uint32_t clock_mhz = 0;
  std::uint32_t memory_clock_mhz = 0;
  std::uint32_t memory_bus_bits = 0;
  std::uint64_t memory_total_bytes = 0;
  std::uint64_t l2_cache_bytes = 0;
  std::uint32_t copy_engines = 0;
  std::string driver_version;
  std::string driver_cuda_version;
  std::string runtime_version;

  std::uint64_t memory_limit_bytes = 0;
  std::uint64_t memory_used_bytes = 0;
  std::uint64_t replica_bytes = 0;
  std::uint64_t pinned_used_bytes = 0;
  std::uint64_t queued_jobs = 0;
  std::uint64_t running_jobs = 0;
  std::uint64_t queued_steps = 0;
  std::uint64_t queued_copies = 0;
  std::uint64_t finished_jobs = 0;
  std::uint64_t built_kernels = 0;
  double busy_seconds = 0;

  std::optional<std::uint32_t> utilization_percent;
  std::optional<std::uint32_t> temperature_celsius;
  std::optional<double> power_watts;
  std::optional<double> power_limit_watts;
  std::optional<std::uint64_t> ecc_corrected_errors;
  std::optional<std::uint64_t> ecc_uncorrected_errors;
};

struct PeerLink {
  std::uint32_t source = 0;
  std::uint32_t destination = 0;
  bool direct = false;
  std::string note;
  std::uint64_t moved_bytes = 0;
};

struct TenantStatus {
  std::string name;
  double weight = 1;
  std::optional<std::uint64_t> memory_quota_bytes;
  std::uint64_t memory_used_bytes = 0;
  std::optional<std::uint64_t> disk_quota_bytes;
  std::uint64_t disk_used_bytes = 0;
  double device_seconds = 0;
  std::uint64_t jobs = 0;
  std::uint64_t leases = 0;
  std::uint64_t leased_tensors = 0;
  std::uint64_t named_tensors = 0;
  std::uint64_t uploads = 0;
  std::uint64_t uploaded_bytes = 0;
  std::uint64_t downloaded_bytes = 0;
};

struct RecentJob {
  std::string id;
  std::string tenant;
  std::string summary;
  JobState state = JobState::kSucceeded;
  std::string error_reason;
  std::optional<std::uint32_t> device;
  double age_seconds = 0;
  double total_seconds = 0;
  double queue_seconds = 0;
  double transfer_seconds = 0;
  double compute_seconds = 0;
};

struct ServerStatus {
  std::string instance;
  std::string version;
  bool ready = false;
  std::string note;
  double uptime_seconds = 0;
  std::vector<DeviceStatus> devices;
  std::vector<PeerLink> links;
  std::uint64_t jobs = 0;
  std::uint64_t leases = 0;
  std::uint64_t leased_tensors = 0;
  std::uint64_t named_tensors = 0;
  std::uint64_t uploads = 0;
  std::uint64_t shared_memory_bytes = 0;
  std::uint64_t spilled_bytes = 0;
  std::uint32_t restarts = 0;
  std::vector<TenantStatus> tenants;
  std::vector<std::string> damaged_files;
  std::vector<RecentJob> recent_jobs;
  std::map<std::string, std::uint64_t> limits;
  std::vector<std::string> operations;
};

/// One JSON object with these field names. A reading that is not available is null.
std::string to_json(const ServerStatus& status);

/// A few lines for people.
std::string to_string(const ServerStatus& status);

/// This library's release.
std::string version();

}  // namespace telemat
