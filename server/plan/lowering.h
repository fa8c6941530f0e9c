// Turns work on one device into launches. Every view is on the output's device and is not empty.
#pragma once

#include <span>

#include "server/plan/formula.h"

namespace telemat {

/// A group over a box, with all that it reads on one device.
struct LocalFormula {
  Group group;
  Shape shape;
  std::vector<Layout> inputs{};
  std::vector<BufferId> buffers{};  ///< For the inputs that have one.

  static LocalFormula of(const View& view);
  /// `views` has what the box needs of each leaf but the positions.
  static LocalFormula of(const Formula& formula, const Box& box, std::span<const View> views);

  LocalFormula part(const Box& box) const;

  /// Another input, which is broadcast to the shape.
  void add(const View& view);
  /// Another node.
  void then(Group::Kind kind, DType dtype, std::vector<std::size_t> operands,
            ElementwiseOp op = ElementwiseOp::kAdd);
};

void lower_map(PlanBuilder& plan, const LocalFormula& formula, const View& out);
void lower_copy(PlanBuilder& plan, const View& from, const View& out);
/// Adds `term` to what `out` holds. They have one type.
void lower_addition(PlanBuilder& plan, const View& term, const View& out);

/// A dense copy of `view`, as `dtype`.
View dense_copy(PlanBuilder& plan, const View& view, DType dtype);

/// `out` is dense. With a `part`, it takes state_words(op) int64 values for each output.
Launch reduction_launch(const Reduction& reduction, const LocalFormula& input,
                        const std::vector<bool>& reduced, const View& out,
                        const std::optional<ReducePart>& part = std::nullopt);

/// Along the one axis that is reduced. `out` is dense, and takes a state for each output.
Launch top_launch(const Ranking& ranking, const LocalFormula& input,
                  const std::vector<bool>& reduced, std::int64_t first_index, const View& out);

/// For a CombineKernel or a MergeTopKernel. `states` has a row for each part, with `words` for each
/// output. `out` is dense, with `out_words` for each.
void lower_merge(PlanBuilder& plan, const Kernel& kernel, const View& states, std::int64_t words,
                 const View& out, std::int64_t out_words);

/// The three have one rank, of at least 2. `out` has dense rows, and is dense if it accumulates.
/// A bias has one element for each column.
void lower_product(PlanBuilder& plan, const ProductKernel& kernel, View a, View b, const View& out,
                   std::optional<View> bias = std::nullopt);

}  // namespace telemat
