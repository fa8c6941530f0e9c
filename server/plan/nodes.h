// Gives each kind of node its value: a formula where it can wait, and otherwise a planned tensor.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "server/plan/values.h"

namespace telemat {

class NodePlanner {
 public:
  NodePlanner(PlanBuilder& plan, Values& values) : plan_(plan), values_(values) {}

  Formula run(const Operation& operation, const GraphValue& value, const TensorType& type);

 private:
  std::size_t number(std::size_t operand) const { return value_->operands[operand]; }
  const TensorType& type_of(std::size_t operand) const {
    return values_.type(number(operand)).tensor;
  }
  Spread tensor(std::size_t operand) { return values_.tensor(number(operand)); }

  void check(const Operation& operation);

  Formula plan(ElementwiseOp op);
  Formula plan(const MatMulOptions& options);
  Formula plan(const Reduction& reduction);
  Formula plan(const Transpose& transpose);
  Formula plan(const Cast& how);
  Formula plan(const Reshape& how);
  Formula plan(const Slice& slice);
  Formula plan(const Broadcast& how);
  Formula plan(const Concatenate& how);
  Formula plan(const Take& take);
  Formula plan(const TakeAlongAxis& take);
  Formula plan(const Full& how);
  Formula plan(const Eye& how);
  Formula plan(const Arange& how);
  Formula plan(const Random& how);
  Formula plan(const TopK& top);
  Formula plan(const SegmentSum& how);

  PlanBuilder& plan_;
  Values& values_;
  const GraphValue* value_ = nullptr;  ///< The node in hand,
  TensorType type_;                    ///< and its result's type.
  std::set<std::tuple<std::size_t, std::int64_t, std::uint64_t>> checked_;  ///< Values and ranges.
  std::map<std::pair<TopK, std::size_t>, std::array<Spread, 2>> rankings_;
};

}  // namespace telemat
