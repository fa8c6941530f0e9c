#pragma once

#include "core/request.h"
#include "telemat/types.h"

namespace telemat {

struct StoredFile;

/// A tensor that the server holds. Several may share one value.
struct Resident {
  TensorInfo info;
  ValueRef value;                      ///< Null for a durable tensor that is not loaded.
  std::shared_ptr<StoredFile> file{};  ///< Null unless it is durable.
};

/// Refuses a resident that is not what the client `expected`, if it said.
inline Status check_expected(const std::optional<TensorType>& expected, const TensorInfo& found) {
  if (!expected || *expected == found.type) return OkStatus();
  return error(reason::kTypeMismatch, found.name.empty() ? "a leased tensor" : quote(found.name),
               " is ", to_string(found.type), ", but the request takes it for ",
               to_string(*expected));
}

}  // namespace telemat
