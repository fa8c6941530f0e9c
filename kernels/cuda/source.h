// Writes the few lines that specialise the templates under device/ for one kernel.
#pragma once

#include <span>
#include <string>

#include "core/launch.h"

namespace telemat::cuda {

/// The source of the module that runs `launch`. It depends on the operations and dtypes alone:
/// sizes, strides and scalars are arguments, and no text from a client can reach it.
std::string module_source(const Launch& launch);

/// The size of the widest element that the group loads or gives.
int widest_bytes(const Group& group);

struct Header {
  const char* name;
  const char* text;
};

/// Everything that a module may include, embedded by the build.
std::span<const Header> embedded_headers();

}  // namespace telemat::cuda
