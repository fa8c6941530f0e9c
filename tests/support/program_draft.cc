#include "tests/support/program_draft.h"

#include <algorithm>

namespace telemat::testing {
namespace {

constexpr std::int64_t kMostTerms = 400'000;

/// Bounds the time of the plain evaluation.
bool is_affordable(const Operation& operation, std::span<const ValueType> operands,
                   const TensorType& result) {
  const bool product = std::holds_alternative<MatMulOptions>(operation);
  // An empty tensor's other axes come back when its empty one is reduced.
  return result.elements() <= kMostElements &&
         std::ranges::all_of(result.shape, [](auto length) { return length <= kMostElements; }) &&
         (!product || result.elements() * std::ranges::max(operands[0].tensor.shape) <= kMostTerms);
}

}  // namespace

ProgramDraft::ProgramDraft(std::vector<Plain> tensors, std::size_t numbers)
    : program_{std::move(tensors), {}, std::int64_t{2}},
      first_number_(program_.values.size()),
      next_number_(first_number_) {
  for (const Plain& tensor : program_.values) {
    tensors_.push_back(types_.size());
    types_.push_back({tensor.type});
  }
  program_.numbers.resize(numbers, program_.scalar);
  types_.resize(first_number_ + numbers + 1, ValueType::of(program_.scalar));
  program_.values.resize(types_.size(), Plain::of(program_.scalar));
}

ProgramDraft::Id ProgramDraft::add(const Operation& operation, const std::vector<Id>& operands) {
  if (!std::ranges::all_of(operands, [&](Id id) { return is_exact(id); })) return kRefused;
  std::vector<ValueType> types(operands.size());
  std::ranges::transform(operands, types.begin(), [&](Id id) { return types_[id]; });
  const StatusOr<TensorType> type = infer(operation, types);
  if (!type.ok() || !is_affordable(operation, types, *type)) return kRefused;
  std::vector<Plain> values(operands.size());
  std::ranges::transform(operands, values.begin(), [&](Id id) { return program_.values[id]; });
  std::optional<Plain> result = evaluate(operation, values, *type);
  if (!result) return kRefused;
  if (result->exact) tensors_.push_back(types_.size());
  program_.values.push_back(*std::move(result));
  program_.nodes.push_back({operation, operands});
  types_.push_back({*type});
  return types_.size() - 1;
}

ProgramDraft::Id ProgramDraft::number(const Scalar& scalar) {
  for (Id id = first_number_; id < next_number_; ++id) {
    if (types_[id].scalar == scalar) return id;
  }
  if (next_number_ == first_number_ + program_.numbers.size()) return next_number_;
  program_.numbers[next_number_ - first_number_] = scalar;
  program_.values[next_number_] = Plain::of(scalar);
  types_[next_number_] = ValueType::of(scalar);
  return next_number_++;
}

}  // namespace telemat::testing
