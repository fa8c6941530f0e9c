// Seeded programs over small whole numbers, with the answers that they must give.
#pragma once

#include <random>

#include "tests/support/plain.h"

namespace telemat::testing {

struct RandomProgram {
  std::vector<Plain> values;  ///< The inputs, the scalar, and then the nodes.
  Scalar scalar;              ///< The last input.
  std::vector<Node> nodes;
  std::vector<std::size_t> outputs;
};

class ProgramMaker {
 public:
  /// Its tensors' lengths come from a few, up to `longest`, so that they often fit together.
  ProgramMaker(std::uint64_t seed, std::int64_t longest);

  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }

  Plain tensor();
  RandomProgram program(std::vector<Plain> inputs);

 private:
  Operation operation(std::size_t rank);

  std::mt19937_64 random_;
  Shape lengths_;
  DType usual_dtype_;
};

}  // namespace telemat::testing
