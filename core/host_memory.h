#pragma once

#include <cstddef>

namespace telemat {

/// The machine's memory, or the limit of this process's container if that is less.
std::size_t host_memory_bytes();

}  // namespace telemat
