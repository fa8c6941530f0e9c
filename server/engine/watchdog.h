#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <thread>

#include "core/clock.h"

namespace telemat {

/// A thread that notices when another stays at one task for too long. It counts its own naps and
/// not the time, so a process that was stopped and continued does not set it off.
class Watchdog {
 public:
  /// `task` numbers the task that is under way, if one is, and must not wait. `alarm` is called at
  /// most once, when a task has lasted `timeout` and before it has lasted an eighth more.
  Watchdog(Duration timeout, std::function<std::optional<std::uint64_t>()> task,
           std::function<void()> alarm);

 private:
  std::jthread thread_;
};

}  // namespace telemat
