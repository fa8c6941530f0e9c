// Zip archives, of which .npz files are one kind.
#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

inline bool is_zip(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with("PK\5\6");
}

/// The members' names, less any ".npy".
std::vector<std::string> zip_keys(const Bytes& file);

/// One member, with its checksum verified.
Bytes unzip(const Bytes& file, const std::optional<std::string>& key);

/// Not for bfloat16.
void write_npz(const ArrayView& array, const std::string& key, const Sink& out);

}  // namespace telemat::formats
