#pragma once

#include <list>
#include <span>

#include "server/scheduler/job.h"

namespace telemat {

/// Notices a step or a copy that never ends. Nothing can take it off its device, so the device is
/// lost.
class HangWatch {
 public:
  explicit HangWatch(Duration timeout) : timeout_seconds_(to_seconds(timeout)) {}

  bool is_due(Time now) const;
  /// Call it when it is due, just after the finished steps and copies have retired. `copies` has
  /// one entry for each line that waits for a device. It fails with reason::kDeviceFault.
  Status look(std::list<Job>& running, std::span<Stall* const> copies, Time now);

 private:
  double timeout_seconds_;
  Time last_look_;
};

}  // namespace telemat
