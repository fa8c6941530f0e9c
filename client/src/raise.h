// Inside the client a failure is a Status. These turn it into an Error at the public surface.
#pragma once

#include "core/error.h"
#include "telemat/error.h"

namespace telemat::detail {

inline void raise_if_error(const Status& status) {
  if (status.ok()) return;
  throw Error(static_cast<ErrorCode>(status.code()), reason_of(status),
              std::string(status.message()), retry_delay_of(status));
}

template <class T>
T value_or_raise(StatusOr<T> result) {
  raise_if_error(result.status());
  return *std::move(result);
}

}  // namespace telemat::detail
