// Results that go to a file.
#pragma once

#include "client/cli/file_words.h"
#include "telemat/array.h"

namespace telemat::cli {

/// Finds, before any work is done, a path that cannot be written or would lose other arrays.
void check_path(const OutputWord& output);

/// Finds a shape that the format cannot hold.
void check_shape(const OutputWord& output, const TensorType& type);

void save(const Array& array, const OutputWord& output);

}  // namespace telemat::cli
