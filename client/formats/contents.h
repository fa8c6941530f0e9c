// What the readers take and give, and what the writers take.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/formats/bytes.h"
#include "client/formats/output_file.h"
#include "core/host_memory.h"
#include "telemat/types.h"

namespace telemat::formats {

/// Tells the user of something that was skipped or changed.
using Notify = std::function<void(const std::string&)>;

struct TextOptions {
  std::optional<char> delimiter{};  ///< A space stands for any run of spaces and tabs.
  std::optional<char> decimal{};
  std::optional<std::string> comment{};  ///< What starts a comment line; empty for nothing.
  std::optional<std::size_t> header_lines{};
  std::vector<std::string> columns{};    ///< Numbers from 1, ranges such as "2-5", and names.
  std::optional<std::string> missing{};  ///< A number, or "skip".
};

struct ReadOptions {
  std::optional<std::string> key{};
  std::optional<DType> dtype{};
  TextOptions text{};
  /// What a sparse file may come to, once its zeros are written out.
  std::size_t most_dense_bytes = host_memory_bytes() / 2;
  Notify notify = [](const std::string&) {};
};

/// Little-endian elements, which may be unaligned.
struct Contents {
  TensorType type{};
  Bytes elements{};
  bool column_major = false;
  bool from_table = false;  ///< It is of the kind that TextOptions apply to.
};

/// Row-major, little-endian elements. Each bool is 0 or 1.
struct ArrayView {
  TensorType type;
  std::string_view elements;
};

}  // namespace telemat::formats
