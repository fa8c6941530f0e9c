// The oracle's operations that add, multiply or compare elements.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "tests/support/plain_operations.h"

namespace telemat::testing::plain {
namespace {

constexpr double kExactBelow = 1 << 24;
constexpr double kNormalFrom = 0x1p-14;  // In float16. Below it a relative tolerance is too strict.

/// A sum that is known only while no order of its terms could round it.
class ExactSum {
 public:
  void add(double term) {
    total_ += term;
    size_ += std::abs(term);
  }
  double value() const { return size_ < kExactBelow ? total_ : kUnknown; }

 private:
  double total_ = 0, size_ = 0;
};

double applied(ElementwiseOp op, double a, double b, double c, DType result) {
  const auto truth = [](bool holds) { return holds ? 1.0 : 0.0; };
  using enum ElementwiseOp;
  // clang-format off
  switch (op) {
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kPower: return b < 0 && !is_float(result) ? kUnknown : std::pow(a, b);
    case kNegative: return -a;
    case kAbs: return std::abs(a);
    case kSqrt: return std::sqrt(a);
    case kExp: return std::exp(a);
    case kLog: return std::log(a);
    case kTanh: return std::tanh(a);
    case kMaximum: return std::max(a, b);
    case kMinimum: return std::min(a, b);
    case kEqual: return truth(a == b);
    case kNotEqual: return truth(a != b);
    case kLess: return truth(a < b);
    case kLessEqual: return truth(a <= b);
    case kGreater: return truth(a > b);
    case kGreaterEqual: return truth(a >= b);
    case kLogicalAnd: return truth(a != 0 && b != 0);
    case kLogicalOr: return truth(a != 0 || b != 0);
    case kLogicalNot: return truth(a == 0);
    case kIsNan: return 0;
    case kWhere: break;
  }
  // clang-format on
  return a != 0 ? b : c;
}

double folded(const Reduction& reduction, const Numbers& x) {
  const auto count = static_cast<double>(x.size());
  ExactSum terms;
  ExactSum squares;
  double product = 1;
  double bound = 1;
  for (const double each : x) {
    terms.add(each);
    squares.add(each * each);
    product *= each;
    bound *= std::max(std::abs(each), 1.0);
  }
  const double sum = terms.value();
  const double variance = (squares.value() * count - sum * sum) /
                          (count * std::max(count - reduction.options.ddof, 0.0));
  // clang-format off
  switch (reduction.op) {
    case ReduceOp::kSum: return sum;
    case ReduceOp::kProd: return bound < kExactBelow ? product : kUnknown;
    case ReduceOp::kMean: return sum / count;
    case ReduceOp::kMin: return std::ranges::min(x);
    case ReduceOp::kMax: return std::ranges::max(x);
    case ReduceOp::kArgMin: return static_cast<double>(std::ranges::min_element(x) - x.begin());
    case ReduceOp::kArgMax: return static_cast<double>(std::ranges::max_element(x) - x.begin());
    case ReduceOp::kVar: return variance;
    case ReduceOp::kStd: return std::sqrt(variance);
    case ReduceOp::kSumSquares: return squares.value();
    case ReduceOp::kNorm: return std::sqrt(squares.value());
    case ReduceOp::kAll: return std::ranges::count(x, 0) == 0 ? 1 : 0;
    case ReduceOp::kAny: break;
  }
  // clang-format on
  return std::ranges::count(x, 0) < std::ssize(x) ? 1 : 0;
}

/// For each index of the axes that are not `along`, the elements of `tensor` that have it.
std::vector<Numbers> lines_of(const Plain& tensor, const std::vector<bool>& along) {
  Shape kept = tensor.type.shape;
  for (std::size_t axis = 0; axis < kept.size(); ++axis) kept[axis] = along[axis] ? 1 : kept[axis];
  std::vector<Numbers> lines(element_count(kept));
  auto next = tensor.numbers.begin();
  for_each_index(tensor.type.shape,
                 [&](const Shape& index) { lines[position_of(index, kept)].push_back(*next++); });
  return lines;
}

/// The rows of a product's left operand, or the columns of its right one.
class Factors {
 public:
  Factors(const Plain& operand, bool inner_is_last) : others_(operand.type.shape) {
    const std::size_t rank = others_.size();
    const std::size_t inner = rank - (rank == 1 || inner_is_last ? 1 : 2);
    std::vector<bool> along(rank);
    along[inner] = true;
    lines_ = lines_of(operand, along);
    others_.erase(others_.begin() + static_cast<std::ptrdiff_t>(inner));
  }

  bool is_vector() const { return others_.empty(); }
  /// `index` is the batch's, and then the row or column.
  const Numbers& line(const Shape& index) const { return lines_[position_of(index, others_)]; }

 private:
  Shape others_;
  std::vector<Numbers> lines_;
};

}  // namespace

Numbers computed(ElementwiseOp op, Operands in, const TensorType& type) {
  return each_index(type.shape, [&](const Shape& index) {
    std::array<double, 3> x{};
    for (std::size_t i = 0; i < in.size(); ++i) x.at(i) = at(in[i], index);
    const double result = applied(op, x[0], x[1], x[2], type.dtype);
    const double size = std::abs(result);
    return size < kExactBelow && (size == 0 || size >= kNormalFrom) ? result : kUnknown;
  });
}

Numbers computed(const MatMulOptions& options, Operands in, const TensorType& type) {
  const Factors left(in[0], !options.transpose_a);
  const Factors right(in[1], options.transpose_b);
  Shape rest;
  return each_index(type.shape, [&](const Shape& index) {
    rest = index;
    const auto take_axis = [&](const Factors& factors) {
      if (factors.is_vector()) return std::int64_t{0};
      const std::int64_t along = rest.back();
      rest.pop_back();
      return along;
    };
    const std::int64_t column = take_axis(right);
    const std::int64_t row = take_axis(left);
    rest.push_back(row);
    const Numbers& a = left.line(rest);
    rest.back() = column;
    const Numbers& b = right.line(rest);
    ExactSum sum;
    for (std::size_t k = 0; k < a.size(); ++k) sum.add(a[k] * b[k]);
    return sum.value();
  });
}

Numbers computed(const Reduction& reduction, Operands in, const TensorType& type) {
  Numbers results;
  results.reserve(type.elements());
  for (const Numbers& line : lines_of(in[0], *reduced_axes(reduction.options, in[0].type))) {
    results.push_back(folded(reduction, line));
  }
  return results;
}

Numbers computed(const TopK& top, Operands in, const TensorType& type) {
  const std::size_t axis = axis_of(top.options.axis, in[0]);
  std::vector<bool> along(type.shape.size());
  along[axis] = true;
  std::vector<Numbers> lines = lines_of(in[0], along);
  for (Numbers& line : lines) {
    std::vector<std::size_t> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, {}, [&](std::size_t i) { return top.options.smallest ? line[i] : -line[i]; });
    Numbers sorted(line.size());
    std::ranges::transform(order, sorted.begin(), [&](std::size_t i) {
      return top.indices ? static_cast<double>(i) : line[i];
    });
    line = std::move(sorted);
  }
  Shape kept = type.shape;
  kept[axis] = 1;
  return each_index(
      type.shape, [&](const Shape& index) { return lines[position_of(index, kept)][index[axis]]; });
}

Numbers computed(const SegmentSum& sum, Operands in, const TensorType& type) {
  const Numbers& labels = in[1].numbers;
  const auto stray = [&](double x) { return x < 0 || x >= static_cast<double>(sum.segments); };
  if (std::ranges::any_of(labels, stray)) return {kUnknown};
  std::vector<ExactSum> sums(type.elements());
  Shape target;
  for_each_index(in[0].type.shape, [&](const Shape& index) {
    target = index;
    target[0] = static_cast<std::int64_t>(labels[index[0]]);
    sums[position_of(target, type.shape)].add(at(in[0], index));
  });
  Numbers results(sums.size());
  std::ranges::transform(sums, results.begin(), &ExactSum::value);
  return results;
}

}  // namespace telemat::testing::plain
