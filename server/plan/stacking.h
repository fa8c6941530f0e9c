// Turns a program into one that does the work of several jobs of it at once.
#pragma once

#include <optional>
#include <span>

#include "core/inference.h"
#include "core/program.h"

namespace telemat {

/// What stacking a program would mean.
struct Stacking {
  /// Every job gets the bits that it would get alone, on every backend, if no input is sharded and
  /// the stacked job is not spread over several devices.
  bool exact = false;
  bool small = false;    ///< One job is so little work that launches and copies are its cost.
  std::size_t most = 2;  ///< How many jobs may go together; at least 2.
  /// It is exact even with shards or when spread, where sizes decide how a product's sums are cut.
  bool exact_across_devices = false;
};

/// For a program that `infer` has passed, with the `types` that it gave. Empty unless it has an
/// inline operand, all its outputs go in the reply, and `stack` can do it for up to `most` jobs.
std::optional<Stacking> stacking_of(const Program& program, std::span<const ValueType> types);

/// The program for `count` jobs that differ only in the elements of their inline operands. It has
/// the same inputs and outputs in the same order. Each inline operand has no bytes, and stands for
/// those of the jobs one after another; each output's bytes are likewise the jobs' in order.
/// `stacking_of` must have allowed that many.
Program stack(const Program& program, std::span<const ValueType> types, std::size_t count);

}  // namespace telemat
