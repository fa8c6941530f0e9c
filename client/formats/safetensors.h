#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

/// The format has no mark of its own, but a length under 4 GiB and then a brace come close.
inline bool is_safetensors(std::string_view file) {
  return file.size() > 8 && file.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

std::vector<std::string> safetensors_keys(const Bytes& file);
Contents read_safetensors(const Bytes& file, const ReadOptions& options);
void write_safetensors(const ArrayView& array, const std::string& key, const Sink& out);

}  // namespace telemat::formats
