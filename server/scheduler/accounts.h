#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "core/clock.h"
#include "core/request.h"

namespace telemat {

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

  /// When a connection last had a turn. A few may share an entry, and so a turn.
  std::uint64_t& last_turn_of(const std::string& connection) {
    return last_turns[std::hash<std::string>{}(connection) % last_turns.size()];
  }

  Terms terms{};
  double device_seconds = 0;  ///< Its launches' time on all the devices.
  Line line{};
  std::array<std::uint64_t, 251> last_turns{};
};

/// An account is made on first use, and lasts as long as this does.
class Accounts {
 public:
  Account& of(const Tenant& tenant) { return accounts_[tenant]; }
  const std::map<Tenant, Account>& all() const { return accounts_; }

  void set_terms(const TenantTerms& terms) {
    for (auto& [tenant, account] : accounts_) account.terms = {};
    for (const auto& [tenant, own] : terms) of(tenant).terms = own;
  }

 private:
  std::map<Tenant, Account> accounts_;
};

}  // namespace telemat
