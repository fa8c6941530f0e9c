#pragma once

#include "client/formats/write.h"

namespace telemat::fuzz {

/// Reads `file`, which may be refused in words. What is read must be whole, and must come back
/// with the same bits once it is written as `format`.
void check_file(const std::string& file, formats::Format format,
                const formats::ReadOptions& options = {});

}  // namespace telemat::fuzz
