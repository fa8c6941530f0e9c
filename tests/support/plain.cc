#include "tests/support/plain.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/shape.h"

namespace telemat::testing {
namespace {

using Numbers = std::vector<double>;
using Operands = std::span<const Plain>;

constexpr double kExactBelow = 1 << 24;
constexpr double kTooLarge = std::numeric_limits<double>::infinity();

Shape index_of(std::int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

/// With broadcasting: `index` may have more axes, and any value where the length is 1.
std::int64_t position_of(const Shape& index, const Shape& shape) {
  std::int64_t position = 0;
  auto along = index.end() - std::ssize(shape);
  for (const std::int64_t length : shape) position = position * length + *along++ % length;
  return position;
}

double at(const Plain& tensor, const Shape& index) {
  return tensor.numbers[position_of(index, tensor.type.shape)];
}

template <class Element>
Numbers each_index(const Shape& shape, Element element) {
  Numbers numbers;
  for (std::int64_t i = 0; i < element_count(shape); ++i)
    numbers.push_back(element(index_of(i, shape)));
  return numbers;
}

double exact_sum(const Numbers& terms) {
  const auto add_size = [](double total, double x) { return total + std::abs(x); };
  if (std::accumulate(terms.begin(), terms.end(), 0.0, add_size) >= kExactBelow) return kTooLarge;
  return std::accumulate(terms.begin(), terms.end(), 0.0);
}

Numbers computed(ElementwiseOp /*op*/, Operands in, const Shape& shape) {
  return each_index(
      shape, [&](const Shape& index) { return exact_sum({at(in[0], index), at(in[1], index)}); });
}

Numbers computed(const Transpose& transpose, Operands in, const Shape& shape) {
  const Axes order = *permutation(transpose, in[0].type);
  return each_index(shape, [&](const Shape& index) {
    Shape source(index.size());
    for (std::size_t axis = 0; axis < index.size(); ++axis) source[order[axis]] = index[axis];
    return at(in[0], source);
  });
}

Numbers computed(const MatMulOptions& options, Operands in, const Shape& shape) {
  const Shape& left = in[0].type.shape;
  const std::int64_t depth = left.end()[left.size() > 1 && options.transpose_a ? -2 : -1];
  return each_index(shape, [&](Shape batch) {
    const auto take_axis = [&](const Plain& operand) {
      if (operand.type.shape.size() == 1) return std::int64_t{0};
      const std::int64_t along = batch.back();
      batch.pop_back();
      return along;
    };
    const std::int64_t column = take_axis(in[1]);
    const std::int64_t row = take_axis(in[0]);
    const auto factor = [&](const Plain& operand, std::int64_t outer, std::int64_t inner,
                            bool inner_first) {
      if (operand.type.shape.size() == 1) return operand.numbers[inner];
      Shape index = batch;
      index.insert(index.end(), {inner_first ? inner : outer, inner_first ? outer : inner});
      return at(operand, index);
    };
    return exact_sum(each_index({depth}, [&](const Shape& k) {
      return factor(in[0], row, k[0], options.transpose_a) *
             factor(in[1], column, k[0], !options.transpose_b);
    }));
  });
}

double folded(const Reduction& reduction, const Numbers& x) {
  const auto count = static_cast<double>(x.size());
  Numbers squares;
  double product = 1;
  double bound = 1;
  for (const double each : x) {
    squares.push_back(each * each);
    product *= each;
    bound *= std::max(std::abs(each), 1.0);
  }
  const double sum = exact_sum(x);
  const double variance = (exact_sum(squares) * count - sum * sum) /
                          (count * std::max(count - reduction.options.ddof, 0.0));
  // clang-format off
  switch (reduction.op) {
    case ReduceOp::kSum: return sum;
    case ReduceOp::kProd: return bound < kExactBelow ? product : kTooLarge;
    case ReduceOp::kMean: return sum / count;
    case ReduceOp::kMin: return std::ranges::min(x);
    case ReduceOp::kMax: return std::ranges::max(x);
    case ReduceOp::kArgMin: return static_cast<double>(std::ranges::min_element(x) - x.begin());
    case ReduceOp::kArgMax: return static_cast<double>(std::ranges::max_element(x) - x.begin());
    case ReduceOp::kVar: return variance;
    case ReduceOp::kStd: return std::sqrt(variance);
    case ReduceOp::kSumSquares: return exact_sum(squares);
    case ReduceOp::kNorm: return std::sqrt(exact_sum(squares));
    case ReduceOp::kAll: return std::ranges::count(x, 0) == 0 ? 1 : 0;
    case ReduceOp::kAny: break;
  }
  // clang-format on
  return std::ranges::count(x, 0) < std::ssize(x) ? 1 : 0;
}

Numbers computed(const Reduction& reduction, Operands in, const Shape& shape) {
  const Shape& source = in[0].type.shape;
  const std::vector<bool> reduced = *reduced_axes(reduction.options, in[0].type);
  Shape kept = source;
  for (std::size_t axis = 0; axis < kept.size(); ++axis)
    kept[axis] = reduced[axis] ? 1 : kept[axis];
  std::vector<Numbers> groups(element_count(shape));
  for (std::int64_t i = 0; i < std::ssize(in[0].numbers); ++i) {
    groups[position_of(index_of(i, source), kept)].push_back(in[0].numbers[i]);
  }
  Numbers results;
  for (const Numbers& group : groups) results.push_back(folded(reduction, group));
  return results;
}

template <class T>
T narrowed(double x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::int64_t>(x));
  } else {
    return static_cast<T>(x);
  }
}

/// One unit in the last place for the short types, and a few for those that are their own
/// accumulators.
double tolerance_of(DType dtype) {
  if (dtype == DType::kFloat64) return 0x1p-48;
  if (dtype == DType::kFloat32) return 0x1p-20;
  return dtype == DType::kFloat16 ? 0x1p-10 : 0x1p-7;
}

}  // namespace

Plain Plain::of(TensorType type, Numbers numbers) {
  visit_dtype(type.dtype, [&]<class T>(T) {
    for (double& x : numbers) x = static_cast<double>(narrowed<T>(x));
  });
  return {std::move(type), std::move(numbers)};
}

InlineTensor Plain::tensor() const {
  const auto bytes = std::make_shared<std::vector<std::byte>>(type.size_bytes());
  visit_dtype(type.dtype, [&]<class T>(T) {
    std::ranges::transform(numbers, reinterpret_cast<T*>(bytes->data()), narrowed<T>);
  });
  return {type, *bytes, bytes};
}

std::string Plain::compare(std::span<const std::byte> bytes) const {
  if (bytes.size() != type.size_bytes())
    return absl::StrCat(bytes.size(), " bytes for ", to_string(type));
  return visit_dtype(type.dtype, [&]<class T>(T got) {
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      std::memcpy(static_cast<void*>(&got), &bytes[i * sizeof got], sizeof got);
      const double allowed = exact ? 0 : tolerance_of(type.dtype) * std::abs(numbers[i]);
      if (std::abs(static_cast<double>(got) - numbers[i]) <= allowed) continue;
      return absl::StrCat(to_string(type), " has ", static_cast<double>(got), " at ", i, ", not ",
                          numbers[i]);
    }
    return std::string();
  });
}

std::optional<Plain> evaluate(const Operation& operation, Operands operands,
                              const TensorType& type) {
  const auto finite = [](const Numbers& numbers) {
    return std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); });
  };
  Numbers numbers =
      std::visit([&](const auto& op) { return computed(op, operands, type.shape); }, operation);
  if (!finite(numbers)) return std::nullopt;
  Plain result = Plain::of(type, std::move(numbers));
  if (const auto* reduction = std::get_if<Reduction>(&operation)) {
    result.exact = !is_float(result_dtype(reduction->op, DType::kInt32));
  }
  return finite(result.numbers) ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace telemat::testing
