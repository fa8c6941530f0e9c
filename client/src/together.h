#pragma once

#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "core/error.h"

namespace telemat::detail {

/// Runs `part(index, token)` for each index below `count`, side by side, with index 0 on this
/// thread. The first to fail gives the result and stops the rest, as `stop` does.
template <class Part>
Status run_together(std::size_t count, const std::stop_token& stop, const Part& part) {
  if (count == 1) return part(0, stop);
  std::stop_source stop_all;
  const std::stop_callback forward(stop, [&] { stop_all.request_stop(); });
  std::mutex mutex;
  Status first_failure;
  const auto run = [&](std::size_t index) {
    const Status status = part(index, stop_all.get_token());
    if (status.ok()) return;
    {
      const std::scoped_lock lock(mutex);
      first_failure.Update(status);
    }
    stop_all.request_stop();
  };
  {
    std::vector<std::jthread> threads;
    for (std::size_t index = 1; index < count; ++index) threads.emplace_back(run, index);
    run(0);
  }
  return first_failure;
}

}  // namespace telemat::detail
