// A program that is being written, with the answer of each value so far.
#pragma once

#include "tests/support/plain.h"

namespace telemat::testing {

struct RandomProgram {
  std::vector<Plain> values;      ///< The tensors, the numbers, the scalar, and then the nodes.
  std::vector<Scalar> numbers{};  ///< Bare numbers that the nodes have asked for.
  Scalar scalar{};                ///< The last input, which stands in when the numbers run out.
  std::vector<Node> nodes{};
  std::vector<std::size_t> outputs{};
};

/// The bound on any tensor of a random program.
inline constexpr std::int64_t kMostElements = 6000;

/// It refuses a node that is wrong or costly, that uses a refused one, or that the oracle cannot
/// vouch for. So a formula can be written down without checks, and leaves dead nodes if it fails.
class ProgramDraft {
 public:
  using Id = std::size_t;
  static constexpr Id kRefused = SIZE_MAX;

  ProgramDraft(std::vector<Plain> tensors, std::size_t numbers);

  Id add(const Operation& operation, const std::vector<Id>& operands);
  Id number(const Scalar& scalar);

  /// That of a refused value has no axes.
  TensorType type(Id id) const { return id == kRefused ? TensorType{} : types_[id].tensor; }
  bool is_exact(Id id) const { return id != kRefused && program_.values[id].exact; }
  /// The values that nodes can use, but for the bare numbers.
  const std::vector<Id>& tensors() const { return tensors_; }
  /// Takes a value out of those, so that it gets no use but the one that is planned for it.
  void hide(Id id) { std::erase(tensors_, id); }

  RandomProgram& program() { return program_; }

 private:
  RandomProgram program_;
  std::vector<ValueType> types_;
  std::vector<Id> tensors_;
  Id first_number_, next_number_;
};

}  // namespace telemat::testing
