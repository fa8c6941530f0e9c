// NumPy's .npy format.
#pragma once

#include "client/formats/contents.h"

namespace telemat::formats {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// Reads header versions 1 to 3.
Contents read_npy(const Bytes& file, const ReadOptions& options);

/// All that comes before the elements. Not for bfloat16.
std::string npy_header(const TensorType& type);

}  // namespace telemat::formats
