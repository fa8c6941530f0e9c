#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

enum class Format : std::uint8_t { kNpy = 1, kNpz, kSafetensors, kMtx, kCsv, kCsv2, kTsv, kTxt };

/// Such as "npy", which is also its extension. Empty for no format.
std::string_view name_of(Format format);

inline bool has_keys(Format format) {
  return format == Format::kNpz || format == Format::kSafetensors;
}

struct WriteOptions {
  Format format = Format::kNpy;
  bool gzipped = false;
  std::optional<std::string> key{};  ///< Only if the format has keys.
  Notify notify = [](const std::string&) {};
};

/// Refuses a shape that the format cannot hold.
void check_fits(const TensorType& type, Format format);

void write_array(const ArrayView& array, const WriteOptions& options, const Sink& out);

}  // namespace telemat::formats
