// NVRTC. It needs no GPU, and any thread may call it.
#pragma once

#include <string>

#include "core/error.h"

namespace telemat::cuda {

/// Compiles a module to a cubin for `architecture`, such as 90.
StatusOr<std::string> compile(const std::string& source, int architecture);

/// Differs whenever the same source could compile to something else.
std::string compiler_identity(int architecture);

}  // namespace telemat::cuda
