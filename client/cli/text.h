// Results as they are printed.
#pragma once

#include <ostream>

#include "telemat/client.h"

namespace telemat::cli {

/// Elements to print, which may be only the edges of a tensor.
struct Printout {
  Array elements;
  TensorType whole;
};

/// Fetches the tensors with one job. If `abridge`, it does as NumPy does with one of over 1,000
/// elements, and takes the first and last three of each axis.
std::vector<Printout> fetch_printouts(const Client& client, std::span<const Tensor> tensors,
                                      bool abridge);

/// One row a line, with a blank line between the matrices of a stack. Each number has the fewest
/// digits that read back to it. If `aligned`, the columns line up.
void print(const Printout& printout, bool aligned, std::ostream& out);

}  // namespace telemat::cli
