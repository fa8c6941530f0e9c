#pragma once

#include "server/device/workers.h"
#include "server/engine/limits.h"
#include "server/scheduler/job_request.h"

namespace telemat {

/// The threads that make long plans, outside the engine's lock. Tenants take turns at them, and of
/// several tenants none has them all. Destruction waits for the plans under way, which stop soon
/// once their jobs have ended.
class Planning {
 public:
  explicit Planning(const Limits& limits);

  /// Has the request's `plan` called on these threads if it is long. This must outlive the job.
  void serve(JobRequest& request);

 private:
  bool several_tenants_;
  Workers workers_;
};

}  // namespace telemat
