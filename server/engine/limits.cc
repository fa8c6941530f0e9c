#include "server/engine/limits.h"

#include "server/store/names.h"

namespace telemat {

std::map<std::string, std::uint64_t> to_map(const Limits& limits) {
  const auto milliseconds = [](Duration time) { return time / std::chrono::milliseconds{1}; };
  return {
      {"max_message_bytes", limits.max_message},
      {"max_reply_bytes", kMaxReplyBytes},
      {"max_name_bytes", kMaxNameBytes},
      {"max_nodes", limits.max_nodes},
      {"max_queued_jobs", limits.max_queued_jobs},
      {"max_queued_bytes", limits.max_queued_bytes},
      {"max_job_time_ms", milliseconds(limits.max_job_time)},
      {"max_leases", limits.max_leases},
      {"max_tensors", limits.max_tensors},
      {"max_streams", limits.max_streams},
      {"max_pipelines", limits.max_pipelines},
      {"max_local_clients", limits.max_local_clients},
      {"max_shared_memory_bytes", limits.max_shared_memory},
      {"max_uploads", limits.max_uploads},
      {"max_kernels", limits.max_kernels},
      {"pinned_memory_bytes", limits.pinned_memory},
      {"transfer_timeout_ms", milliseconds(limits.transfer_timeout)},
      {"pending_timeout_ms", milliseconds(limits.pending_timeout)},
      {"max_job_records", limits.max_job_records},
      {"spill_memory_bytes", limits.spill_memory},
      {"hang_timeout_ms", milliseconds(limits.hang_timeout)},
  };
}

}  // namespace telemat
