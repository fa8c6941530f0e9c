#include "server/engine/planning.h"

#include <algorithm>

namespace telemat {

Planning::Planning(const Limits& limits)
    : several_tenants_(limits.several_tenants),
      workers_(std::clamp(std::thread::hardware_concurrency() / 4, 2U, 4U)) {}

void Planning::serve(JobRequest& request) {
  request.plan_apart = [this](const Sender& sender, std::function<void()> work) {
    // Otherwise a tenant could take every thread by opening more connections.
    workers_.post(several_tenants_ ? Sender{sender.tenant} : sender, std::move(work));
  };
}

}  // namespace telemat
