#include "tests/support/random_programs.h"

#include <algorithm>
#include <numeric>

namespace telemat::testing {
namespace {

constexpr std::size_t kDTypes = 10;
constexpr std::size_t kReductions = 13;
constexpr std::int64_t kMostElements = 6000;
constexpr std::int64_t kMostTerms = 400'000;

/// Bounds the time of the plain evaluation.
bool is_affordable(const Operation& operation, const TensorType& left, const TensorType& result) {
  const bool product = std::holds_alternative<MatMulOptions>(operation);
  return result.elements() <= kMostElements &&
         (!product || result.elements() * std::ranges::max(left.shape) <= kMostTerms);
}

}  // namespace

ProgramMaker::ProgramMaker(std::uint64_t seed, std::int64_t longest)
    : random_(seed), usual_dtype_(static_cast<DType>(1 + below(kDTypes))) {
  const auto length = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(below(most)); };
  const std::int64_t usual = length(longest);
  lengths_ = {usual, usual, usual, length(longest), length(6), one_in(10) ? 0 : 1};
}

Plain ProgramMaker::tensor() {
  TensorType type{one_in(4) ? static_cast<DType>(1 + below(kDTypes)) : usual_dtype_};
  do {
    type.shape.resize(one_in(2) ? 2 : below(5));
    for (std::int64_t& length : type.shape) length = lengths_[below(lengths_.size())];
  } while (type.elements() > kMostElements);
  // A narrow range makes ties, and lets some products and `all` come out other than zero.
  const std::size_t range = one_in(3) ? 2 : 7;
  const double least = one_in(3) ? 1 : -1;
  std::vector<double> numbers(type.elements());
  for (double& x : numbers) x = least + static_cast<double>(below(range));
  return Plain::of(std::move(type), std::move(numbers));
}

Operation ProgramMaker::operation(std::size_t rank) {
  Axes axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::shuffle(axes, random_);
  const std::size_t kind = below(10);
  if (kind < 2) return ElementwiseOp::kAdd;
  if (kind < 4) return Transpose{axes};
  if (kind < 8) {
    MatMulOptions options{one_in(2), one_in(2)};
    if (one_in(5)) options.out_dtype = one_in(2) ? DType::kInt32 : DType::kFloat32;
    return options;
  }
  axes.resize(below(rank + 1));
  Reduction reduction{static_cast<ReduceOp>(1 + below(kReductions)), {axes, one_in(2)}};
  if (reduction.op == ReduceOp::kVar || reduction.op == ReduceOp::kStd)
    reduction.options.ddof = below(2);
  return reduction;
}

RandomProgram ProgramMaker::program(std::vector<Plain> inputs) {
  RandomProgram made{std::move(inputs), std::int64_t{2}, {}, {}};
  std::vector<ValueType> types;
  types.reserve(made.values.size());
  for (const Plain& input : made.values) types.push_back({input.type});
  types.push_back(ValueType::of(made.scalar));
  made.values.push_back({types.back().tensor, {2}});

  const std::size_t wanted = below(7);
  for (int attempt = 0; attempt < 60 && made.nodes.size() < wanted; ++attempt) {
    std::vector<std::size_t> numbers{below(types.size()), below(types.size())};
    const Operation chosen = operation(types[numbers[0]].tensor.shape.size());
    numbers.resize(operand_count(chosen));
    std::vector<ValueType> operand_types;
    std::vector<Plain> operands;
    for (const std::size_t number : numbers) {
      operand_types.push_back(types[number]);
      operands.push_back(made.values[number]);
    }
    const StatusOr<TensorType> type = infer(chosen, operand_types);
    if (!type.ok() || !is_affordable(chosen, operands[0].type, *type) ||
        !std::ranges::all_of(operands, &Plain::exact)) {
      continue;
    }
    std::optional<Plain> result = evaluate(chosen, operands, *type);
    if (!result) continue;
    made.values.push_back(*std::move(result));
    types.push_back({*type});
    made.nodes.push_back({chosen, numbers});
  }
  made.outputs = {types.size() - 1};
  while (!one_in(3)) made.outputs.push_back(below(types.size()));
  return made;
}

}  // namespace telemat::testing
