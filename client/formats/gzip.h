#pragma once

#include "client/formats/bytes.h"
#include "client/formats/output_file.h"

namespace telemat::formats {

inline bool is_gzip(std::string_view file) { return file.starts_with("\x1f\x8b"); }

/// All the members, one after another, with their checksums verified.
Bytes gunzip(const Bytes& file);

/// Compresses what `fill` writes.
void gzip(const Sink& out, const std::function<void(const Sink&)>& fill);

}  // namespace telemat::formats
