#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

#include "core/clock.h"
#include "core/request.h"
#include "server/scheduler/budget.h"

namespace telemat {

/// Whose the scheduler's own work is: replicas and spilling.
inline constexpr const char* kServerTenant = "";

/// What the scheduler knows of one tenant.
struct Account {
  /// The tenant's waiting jobs, as the last pass over them found them.
  struct Line {
    std::uint64_t pass = 0;
    std::uint64_t oldest = 0;  ///< That job's number,
    Time oldest_since;         ///< and since when it has been the oldest.
    double lead_seconds = 0;   ///< See Shares::lead_seconds.
    bool short_of_memory = false;
  };

  struct Connection {
    std::uint64_t last_turn = 0;
    std::uint64_t started_jobs = 0;
  };

  /// A few connections may share an entry, and so a turn.
  Connection& connection(const std::string& name) {
    return connections[std::hash<std::string>{}(name) % connections.size()];
  }

  /// What counts against its quota now.
  std::size_t used_bytes() const {
    return tensors.used_bytes() - deferred.used_bytes() + working.used_bytes();
  }
  std::size_t free_bytes() const { return quota_less(used_bytes()); }
  /// What an upload or a job can have of its quota if the running jobs keep nothing.
  std::size_t room_bytes() const { return quota_less(tensors.used_bytes()); }
  std::size_t quota_less(std::size_t bytes) const {
    const std::size_t quota = terms.memory_bytes.value_or(SIZE_MAX);
    return quota - std::min(quota, bytes);
  }

  Terms terms{};
  double device_seconds = 0;  ///< Its launches' time on all the devices.
  Budget tensors{SIZE_MAX};   ///< Spilled or not, with its uploads.
  Budget deferred{SIZE_MAX};  ///< The uploads among those that wait for its running jobs.
  Budget working{SIZE_MAX};   ///< What its running jobs hold, with the results that they will keep.
  Line line{};
  std::array<Connection, 251> connections{};
};

/// The refusal of `what`, which does not fit beside the tenant's tensors.
inline Status over_quota(const Account& account, const std::string& what, std::size_t size_bytes) {
  const std::size_t quota = account.quota_less(0);
  return error(reason::kQuotaExceeded, what, " needs ", format_bytes(size_bytes),
               ", and this tenant's tensors take ", format_bytes(account.tensors.used_bytes()),
               " of its memory quota of ", format_bytes(quota),
               size_bytes > quota ? "; work in smaller parts" : "; release or delete some tensors",
               ", or ask for a larger quota");
}

/// An account is made on first use, and lasts as long as this does.
class Accounts {
 public:
  Account& of(const Tenant& tenant) { return accounts_[tenant]; }
  const std::map<Tenant, Account>& all() const { return accounts_; }

  bool several() const { return accounts_.size() - accounts_.count(kServerTenant) > 1; }

  void set_terms(const TenantTerms& terms) {
    for (auto& [tenant, account] : accounts_) account.terms = {};
    for (const auto& [tenant, own] : terms) of(tenant).terms = own;
  }

 private:
  std::map<Tenant, Account> accounts_;
};

}  // namespace telemat
