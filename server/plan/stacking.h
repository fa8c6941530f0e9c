// Turns a program into one that does the work of several jobs of it at once.
#pragma once

#include <optional>
#include <span>

#include "core/inference.h"
#include "core/program.h"

namespace telemat {

/// What stacking a program would mean.
struct Stacking {
  bool exact = false;     ///< Every job gets the bits that it would get alone, on every backend.
  bool small = false;     ///< One job is so little work that launches and copies are its cost.
  std::size_t most = 2;   ///< How many jobs may go together; at least 2.
};

/// For a program that `infer` has passed, with the `types` that it gave. Empty unless it has an
/// inline operand, all its outputs go in the reply, and `stack` can do it for up to `most` jobs.
std::optional<Stacking> stacking_of(const Program& program, std::span<const ValueType> types);

/// The program for `count` jobs that differ only in the elements of their inline operands. It has
/// the same inputs and outputs in the same order. Each inline operand has no bytes, and stands for
/// those of the jobs one after another; each output's bytes are likewise the jobs' in order.
Program stack(const Program& program, std::span<const ValueType> types, std::size_t count);

}  // namespace telemat
