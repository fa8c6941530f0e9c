#pragma once

#include <cstddef>
#include <string>

#include "core/error.h"

namespace telemat {

/// Reads a size such as 64MiB or 1.5GB, and refuses one that is not within the bounds.
StatusOr<std::size_t> parse_size(const std::string& text, std::size_t least, std::size_t most);

}  // namespace telemat
