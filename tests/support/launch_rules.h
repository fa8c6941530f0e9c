// What core/launch.h promises a backend, and the CPU kernels would not notice to be broken.
#pragma once

#include "core/launch.h"

namespace telemat::testing {

/// The first promise that `launch` breaks, or null.
const char* flaw_of(const Launch& launch);

}  // namespace telemat::testing
