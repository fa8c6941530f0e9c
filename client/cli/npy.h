// NumPy's .npy format. Failures throw std::runtime_error with a sentence.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "telemat/types.h"

namespace telemat::cli {

struct NpyContents {
  TensorType type;
  bool fortran_order = false;
  bool big_endian = false;
  std::span<const std::byte> data;  ///< Exactly the elements, within the bytes that were parsed.
};

/// Reads header versions 1 to 3.
NpyContents parse_npy(std::span<const std::byte> file);

/// All that comes before the elements, for a row-major little-endian array. Not for bfloat16.
std::string npy_header(const TensorType& type);

}  // namespace telemat::cli
