// The time from a device fault to a right answer. The server must be telemat-faulty-server.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <numeric>

#include "bench/measure.h"

namespace telemat::bench {
namespace {

constexpr const char* kDurableName = "recovery";

/// Gives the sum of its elements.
std::int64_t store_durably(const Client& gpu, std::int64_t count) {
  std::vector<std::int32_t> values(count);
  for_each_index(values.size(), [&](std::size_t i) {
    values[i] = static_cast<std::int32_t>((i * 0x9e3779b97f4a7c15) >> 33);
  });
  gpu.put(kDurableName, gpu.upload(std::span{values}, {count}), {.durable = true});
  return std::accumulate(values.begin(), values.end(), std::int64_t{0});
}

void evict_from_page_cache(const std::string& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const int file = open(entry.path().c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) throw std::runtime_error("cannot open " + entry.path().string());
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
  }
}

}  // namespace

void run_recovery(Bench& bench) {
  using Clock = std::chrono::steady_clock;
  if (!bench.settings.server_pid) throw std::runtime_error("it needs --server-pid");
  const Client& gpu = bench.node;
  const std::int64_t side = 16384 / bench.settings.shrink;
  const std::int64_t exact = store_durably(gpu, side * side);
  const Tensor stored = gpu.named(kDurableName);
  const auto add_up = [&] { require(sum(stored).item<std::int64_t>() == exact, "the sum"); };
  add_up();
  await_no_new_kernels(gpu, std::min(bench.settings.seconds.value_or(1), 1.0));
  if (!bench.settings.evict_folder.empty()) evict_from_page_cache(bench.settings.evict_folder);

  const Clock::time_point fault = Clock::now();
  if (kill(*bench.settings.server_pid, SIGUSR1) != 0) throw std::runtime_error("no such server");
  double failures = 0;
  while (Clock::now() < fault + std::chrono::seconds{30}) {
    try {
      add_up();
      const std::chrono::duration<double> elapsed = Clock::now() - fault;
      // Only a sum that the new instance made can have loaded the tensor there.
      const ServerStatus status = gpu.status();
      if (status.restarts == 0 || gpu.info(kDurableName).shards.empty()) continue;
      return bench.output.add("sum", {{"seconds", elapsed.count()},
                                      {"uptime_seconds", status.uptime_seconds},
                                      {"failed_calls", failures}});
    } catch (const Error& failure) {
      const bool expected = failure.code() == ErrorCode::kAborted ||
                            failure.code() == ErrorCode::kUnavailable ||
                            failure.reason() == "LEASE_GONE";
      if (!expected) throw;
      ++failures;
    }
  }
  throw std::runtime_error("the server did not come back from a fault within 30 s");
}

}  // namespace telemat::bench
