// What travels down the server's layers with every request.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/error.h"

namespace telemat {

/// Whose request it is. Names, leases and fair shares are all per tenant.
using Tenant = std::string;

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
