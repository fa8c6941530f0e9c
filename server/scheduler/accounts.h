#pragma once

#include <map>

#include "core/request.h"

namespace telemat {

/// What the scheduler knows of one tenant.
struct Account {
  Terms terms{};
  double device_seconds = 0;  ///< Its launches' time on all the devices.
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
