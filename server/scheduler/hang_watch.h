#pragma once

#include <list>

#include "server/scheduler/job.h"

namespace telemat {

/// Notices a step that never ends. Nothing can take it off its device, so the device is lost.
class HangWatch {
 public:
  explicit HangWatch(Duration timeout) : timeout_seconds_(to_seconds(timeout)) {}

  /// Call it just after the jobs have retired their steps. It fails with reason::kDeviceFault.
  Status look(std::list<Job>& running, Time now);

 private:
  double timeout_seconds_;
  Time last_look_;
};

}  // namespace telemat
