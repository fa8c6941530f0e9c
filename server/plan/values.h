// The values of a program while it is planned, and the choice of when each is stored.
#pragma once

#include "server/plan/formula.h"
#include "server/plan/graph.h"

namespace telemat {

class Values {
 public:
  /// The arguments must outlive it.
  Values(PlanBuilder& plan, const Program& program, std::span<const ValueType> types,
         const Graph& graph);

  const ValueType& type(std::size_t number) const { return types_[number]; }

  /// A job that names a device first brings each input there, unless it `may_stay`.
  const Formula& formula(std::size_t number, bool may_stay = false);
  /// Stores the value if need be. Its later users read what is stored.
  Spread tensor(std::size_t number, bool may_stay = false);

  /// As `dtype`, for a user that has `elements`. It is stored first if that would repeat much work.
  Formula operand(std::size_t number, DType dtype, std::int64_t elements);
  /// Stores the largest operands first, until the rest fit one kernel.
  Formula apply(ElementwiseOp op, std::span<const std::size_t> operands, const TensorType& type);

  /// Gives a node its value, and stores that now unless it can wait for its user.
  void define(std::size_t number, Formula formula);

 private:
  bool fits_a_kernel(const Formula& formula) const;

  PlanBuilder& plan_;
  const Program& program_;
  std::span<const ValueType> types_;
  const Graph& graph_;
  std::vector<std::optional<Formula>> formulas_;
};

/// The tensor, whole, on the job's home.
Spread gathered_at_home(PlanBuilder& plan, const Spread& tensor);

}  // namespace telemat
