#pragma once

#include <cstddef>
#include <map>

#include "core/request.h"

namespace telemat {

/// One of the server's limits, and how much of it each tenant holds. Where there are several
/// tenants, one may add to what it holds only while that leaves as much free. So the first gets
/// half, busy ones tend to equal parts, and a newcomer finds room. Not thread-safe.
class Ration {
 public:
  Ration(std::size_t limit, bool shared) : limit_(limit), shared_(shared) {}

  std::size_t limit() const { return limit_; }
  std::size_t used() const { return used_; }
  std::size_t held_by(const Tenant& tenant) const {
    const auto found = held_.find(tenant);
    return found == held_.end() ? 0 : found->second;
  }

  bool allows(const Tenant& tenant, std::size_t amount = 1) const {
    if (used_ > limit_ || amount > limit_ - used_) return false;
    const std::size_t held = shared_ ? held_by(tenant) : 0;
    return held == 0 || held + amount <= limit_ - used_ - amount;
  }

  /// Why `allows` said no: kBusy if only what others hold is in the way, so that waiting may help.
  const Reason& refusal(const Tenant& tenant, std::size_t amount = 1) const {
    const std::size_t held = held_by(tenant);
    const bool fits_alone = held + amount <= (held == 0 ? limit_ : limit_ / 2);
    return shared_ && fits_alone ? reason::kBusy : reason::kLimitExceeded;
  }

  /// It does not ask `allows`.
  void take(const Tenant& tenant, std::size_t amount = 1) {
    used_ += amount;
    held_[tenant] += amount;
  }
  void give_back(const Tenant& tenant, std::size_t amount = 1) {
    used_ -= amount;
    held_[tenant] -= amount;
  }

  /// What a refusal adds to the name of the limit's flag.
  const char* note() const { return shared_ ? ", of which one tenant gets half at most" : ""; }

 private:
  std::size_t limit_;
  bool shared_;
  std::size_t used_ = 0;
  std::map<Tenant, std::size_t> held_;
};

}  // namespace telemat
