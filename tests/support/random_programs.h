// Seeded programs over small whole numbers, with the answers that they must give.
#pragma once

#include <random>

#include "tests/support/program_draft.h"

namespace telemat::testing {

/// Enough bare numbers for most programs.
inline constexpr std::size_t kNumbers = 12;

class ProgramMaker {
 public:
  /// Its tensors' lengths come from a few, up to `longest`, so that they often fit together.
  ProgramMaker(std::uint64_t seed, std::int64_t longest);

  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }

  Plain tensor();
  /// It has room for `numbers` bare numbers beside its scalar. With none it has no arange.
  RandomProgram program(std::vector<Plain> inputs, std::size_t numbers = 0);

 private:
  std::mt19937_64 random_;
  Shape lengths_;
  DType usual_dtype_;
};

}  // namespace telemat::testing
