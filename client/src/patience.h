#pragma once

#include "client/src/cargo.h"

namespace telemat::detail {

/// Decides for how long something that keeps being interrupted is tried again. The time starts
/// anew whenever more of the cargo has arrived.
class Patience {
 public:
  Patience(std::chrono::milliseconds limit, Cargo& cargo) : limit_(limit), cargo_(cargo) {}

  /// Waits until `lease`'s server answers again after `cause`. Gives `cause`, as final, if the time
  /// is up, and LEASE_GONE if another server answers.
  Status recover(const Status& cause, Lease& lease, const std::stop_token& stop);

 private:
  const std::chrono::milliseconds limit_;
  Cargo& cargo_;
  std::uint64_t arrived_bytes_ = 0;
  Time attempt_start_ = Clock::now();
  std::optional<Time> trouble_start_;
  Duration pause_{};
};

}  // namespace telemat::detail
