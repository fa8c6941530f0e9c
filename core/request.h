// What travels down the server's layers with every request.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/error.h"

namespace telemat {

/// Whose request it is. Names, leases and fair shares are all per tenant.
using Tenant = std::string;

/// The tenant of callers who show nothing.
inline constexpr const char* kAnonymousTenant = "default";

/// What a tenant is entitled to. One that has no entry gets these defaults.
struct Terms {
  double weight = 1;
  std::optional<std::uint64_t> memory_bytes{};
  std::optional<std::uint64_t> disk_bytes{};
  bool admin = false;  ///< It may list every tenant's names and jobs, and cancel the jobs.
};

using TenantTerms = std::map<Tenant, Terms>;

/// Whom a request was found to come from.
struct Caller {
  Tenant tenant = kAnonymousTenant;
  bool admin = false;
};

/// Who sent a job. Compilations take turns among tenants, and within one among its connections.
struct Sender {
  Tenant tenant{};
  std::string connection{};
  auto operator<=>(const Sender&) const = default;
};

/// Called exactly once with the outcome.
template <class T>
using Completion = std::function<void(StatusOr<T>)>;

/// A tensor's bytes. Only the scheduler looks inside; the store just counts references.
class Value;
using ValueRef = std::shared_ptr<Value>;

}  // namespace telemat
