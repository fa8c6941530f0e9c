#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <string>

#include "core/clock.h"

namespace telemat {

/// A reply stays under gRPC's default limit of 4 MiB, so that a stock client can read it.
inline constexpr std::size_t kMaxReplyBytes = (std::size_t{4} << 20) - 1024;

/// Each is set by the flag of the same name.
struct Limits {
  std::size_t max_message = std::size_t{16} << 20;
  std::size_t max_nodes = 4096;
  std::size_t max_queued_jobs = 4096;
  std::size_t max_queued_bytes = std::size_t{1} << 30;
  Duration max_job_time = std::chrono::minutes{10};
  std::size_t max_leases = 4096;
  std::size_t max_tensors = std::size_t{1} << 20;
  std::size_t max_streams = 512;
  std::size_t max_pipelines = 4096;
  std::size_t max_local_clients = 512;
  std::size_t max_shared_memory = std::size_t{16} << 30;
  std::size_t max_uploads = 1024;
  std::size_t max_kernels = 1024;
  std::size_t pinned_memory = std::size_t{64} << 20;
  Duration transfer_timeout = std::chrono::seconds{30};
  Duration pending_timeout = std::chrono::seconds{30};
  std::size_t max_job_records = 65536;
  std::size_t spill_memory = 0;
  Duration hang_timeout = std::chrono::seconds{30};
  /// Not a flag: callers can be told apart, so each gets only a Ration of the limits.
  bool several_tenants = false;
};

/// For the status, with units in the names.
std::map<std::string, std::uint64_t> to_map(const Limits& limits);

}  // namespace telemat
