// The pieces that random programs are made of: single operations with operands that suit them, and
// the patterns that the planner looks for.
#pragma once

#include <random>

#include "tests/support/program_draft.h"

namespace telemat::testing {

/// Each adds nodes to the draft, and gives the last of them.
class Formulas {
 public:
  using Id = ProgramDraft::Id;

  Formulas(ProgramDraft& draft, std::mt19937_64& random) : draft_(draft), random_(random) {}

  /// One of all the formulas, which takes its operand or its shape from `x`.
  Id any(Id x);
  Id some_tensor() { return draft_.tensors()[below(std::ssize(draft_.tensors()))]; }

 private:
  /// 0 if there is no choice.
  std::int64_t below(std::int64_t count) {
    return count > 0 ? static_cast<std::int64_t>(random_() % count) : 0;
  }
  bool one_in(std::int64_t count) { return below(count) == 0; }
  DType some_dtype();
  Axes shuffled_axes(Id x);
  /// It may count from the end.
  int some_axis(Id x);
  std::int64_t length(Id x, int axis) const;
  Range some_range(std::int64_t length);

  Id some_number();
  /// A tensor whose shape `suits`, or else `otherwise`.
  template <class Suits>
  Id find(Suits suits, Id otherwise);
  Id partner(Id x);
  Id vector(std::int64_t length);
  /// Integers from `least` to `most`, in the shape of `x`.
  Id clamped(Id x, std::int64_t least, std::int64_t most);

  Id applied(Id x, Id y);
  Id chain(Id x);
  Id diamond(Id x);
  Id repeat(Id x);
  Id transposed(Id x);
  Id reshaped(Id x);
  Id sliced(Id x);
  Id broadcast(Id x);
  Id joined(Id x);
  Id taken(Id x);
  Id taken_along(Id x);
  Id created(Id x);
  Id reduced(Id x);
  Id ranked(Id x);
  Id summed_by_label(Id x);
  Id product(Id x);
  Id layer(Id x);
  Id search(Id x);

  ProgramDraft& draft_;
  std::mt19937_64& random_;
};

}  // namespace telemat::testing
