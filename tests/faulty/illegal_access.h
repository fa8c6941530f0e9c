#pragma once

#include <functional>

#include "core/error.h"

namespace telemat::testing {

/// Compiles a kernel that writes through a null pointer. The result runs it on the GPU `ordinal`,
/// waits, and gives the error. Call it on this thread.
StatusOr<std::function<Status()>> prepare_illegal_access(int ordinal);

}  // namespace telemat::testing
