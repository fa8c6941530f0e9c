#include "tests/support/formulas.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/launch.h"
#include "core/shape.h"

namespace telemat::testing {
namespace {

using Id = Formulas::Id;
using enum ElementwiseOp;

constexpr Id kRefused = ProgramDraft::kRefused;
constexpr std::int64_t kDTypeCount = 10;
constexpr std::int64_t kReductions = 13;

/// These keep a chain exact, and its numbers varied.
constexpr std::array kUsualOps{kAdd, kAdd, kSubtract, kMultiply, kNegative, kMaximum, kWhere};

}  // namespace

Id Formulas::any(Id x) {
  using F = Formulas;
  static constexpr std::array kFormulas{
      &F::chain,    &F::chain,           &F::diamond, &F::repeat,    &F::transposed, &F::transposed,
      &F::reshaped, &F::sliced,          &F::sliced,  &F::broadcast, &F::joined,     &F::joined,
      &F::taken,    &F::taken_along,     &F::created, &F::reduced,   &F::reduced,    &F::reduced,
      &F::ranked,   &F::summed_by_label, &F::product, &F::product,   &F::product,    &F::layer,
      &F::search,   &F::search};
  return (this->*kFormulas.at(below(kFormulas.size())))(x);
}

DType Formulas::some_dtype() { return static_cast<DType>(1 + below(kDTypeCount)); }

Axes Formulas::shuffled_axes(Id x) {
  Axes axes(draft_.type(x).shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::shuffle(axes, random_);
  return axes;
}

int Formulas::some_axis(Id x) {
  const std::int64_t rank = std::ssize(draft_.type(x).shape);
  return static_cast<int>(below(2 * rank) - rank);
}

std::int64_t Formulas::length(Id x, int axis) const {
  const Shape shape = draft_.type(x).shape;
  return shape.empty() ? 1 : shape[axis < 0 ? axis + shape.size() : axis];
}

Range Formulas::some_range(std::int64_t length) {
  if (one_in(3)) return {};
  Range range{.step = std::array{1, 1, 1, 2, 3, -1, -2}.at(below(7))};
  // Mostly the ends are in order, since an empty slice leaves little to test.
  if (one_in(2)) range.start = one_in(8) ? -below(length + 3) : below(length / 2 + 1);
  if (one_in(2)) range.stop = one_in(3) ? -1 : length + 1 - below(length / 2 + 1);
  if (range.step < 0) std::swap(range.start, range.stop);
  return range;
}

Id Formulas::some_number() {
  const std::int64_t whole = below(5) - 1;
  if (one_in(10)) return draft_.number(whole > 0);
  return one_in(6) ? draft_.number(static_cast<double>(whole)) : draft_.number(whole);
}

template <class Suits>
Id Formulas::find(Suits suits, Id otherwise) {
  for (int attempt = 0; attempt < 6; ++attempt) {
    if (const Id id = some_tensor(); suits(draft_.type(id).shape)) return id;
  }
  return otherwise;
}

Id Formulas::partner(Id x) {
  if (one_in(3)) return some_number();
  const Shape own = draft_.type(x).shape;
  return find([&](const Shape& shape) { return telemat::broadcast(own, shape).has_value(); }, x);
}

Id Formulas::vector(std::int64_t length) {
  const Id found = find([&](const Shape& s) { return !s.empty() && s.back() == length; }, kRefused);
  if (found == kRefused) {
    return draft_.add(Arange{}, {draft_.number(length - 1), draft_.number(std::int64_t{-1}),
                                 draft_.number(std::int64_t{-1})});
  }
  Axes others(draft_.type(found).shape.size() - 1);
  std::iota(others.begin(), others.end(), 0);
  if (others.empty()) return found;
  return draft_.add(Reduction{one_in(2) ? ReduceOp::kSum : ReduceOp::kArgMax, {others}}, {found});
}

Id Formulas::clamped(Id x, std::int64_t least, std::int64_t most) {
  x = draft_.add(Cast{static_cast<DType>(static_cast<int>(DType::kUInt8) + below(5))}, {x});
  x = draft_.add(kMaximum, {x, draft_.number(least)});
  return draft_.add(kMinimum, {x, draft_.number(most)});
}

Id Formulas::applied(Id x, Id y) {
  if (one_in(10)) return draft_.add(Cast{some_dtype()}, {x});
  const auto all = elementwise_operations();
  const ElementwiseOp op =
      one_in(2) ? all[below(std::ssize(all))].op : kUsualOps.at(below(kUsualOps.size()));
  std::vector<Id> operands{x, y, partner(x)};
  operands.resize(info_of(op).operands);
  std::ranges::shuffle(operands, random_);
  return draft_.add(op, operands);
}

Id Formulas::chain(Id x) {
  const bool overlong = one_in(20) && draft_.type(x).elements() < 500;
  for (std::int64_t left = overlong ? 2 * kMaxGroupNodes : 1 + below(4); left > 0; --left) {
    const Id next = applied(x, partner(x));
    if (draft_.is_exact(next) || (left == 1 && next != kRefused)) x = next;
  }
  return x;
}

Id Formulas::diamond(Id x) {
  const Id left =
      one_in(3) ? draft_.add(Reduction{ReduceOp::kMax, {{some_axis(x)}, true}}, {x}) : chain(x);
  return applied(left, one_in(4) ? transposed(x) : chain(x));
}

Id Formulas::repeat(Id x) {
  const std::vector<Node>& nodes = draft_.program().nodes;
  if (nodes.empty()) return kRefused;
  const Node node = one_in(2) ? nodes.back() : nodes[below(std::ssize(nodes))];
  return applied(draft_.add(node.operation, node.operands), x);
}

Id Formulas::transposed(Id x) { return draft_.add(Transpose{shuffled_axes(x)}, {x}); }

Id Formulas::reshaped(Id x) {
  Shape shape;
  std::int64_t left = draft_.type(x).elements();
  for (std::int64_t axes = below(4); axes > 0; --axes) {
    const std::int64_t wanted = one_in(2) ? length(x, some_axis(x)) : below(13);
    shape.push_back(std::gcd(left, std::max<std::int64_t>(wanted, 1)));
    left /= shape.back();
  }
  shape.insert(shape.begin() + below(std::ssize(shape) + 1), one_in(2) ? -1 : left);
  return draft_.add(Reshape{shape}, {x});
}

Id Formulas::sliced(Id x) {
  Slice slice;
  for (const std::int64_t length : draft_.type(x).shape) slice.ranges.push_back(some_range(length));
  if (!slice.ranges.empty() && one_in(4)) slice.ranges.pop_back();
  return draft_.add(slice, {x});
}

Id Formulas::broadcast(Id x) {
  Shape shape = draft_.type(x).shape;
  for (std::int64_t& length : shape) length = length == 1 ? 1 + below(20) : length;
  if (one_in(2)) shape.insert(shape.begin(), 1 + below(20));
  return draft_.add(Broadcast{shape}, {x});
}

Id Formulas::joined(Id x) {
  const Shape own = draft_.type(x).shape;
  if (own.empty()) return kRefused;
  const std::size_t axis = one_in(2) ? 0 : below(std::ssize(own));
  const auto fits = [&](Shape shape) {
    if (shape.size() == own.size()) shape[axis] = own[axis];
    return shape == own;
  };
  std::vector<Id> parts{x};
  while (parts.size() < 2 || one_in(3)) {
    Slice slice{std::vector<Range>(axis + 1)};
    slice.ranges[axis] = some_range(own[axis]);
    const Id part = find(fits, x);
    parts.push_back(one_in(2) ? draft_.add(slice, {part}) : one_in(3) ? chain(part) : part);
  }
  std::ranges::shuffle(parts, random_);
  return draft_.add(Concatenate{static_cast<int>(axis)}, parts);
}

Id Formulas::taken(Id x) {
  const int axis = some_axis(x);
  const std::int64_t end = length(x, axis);
  const Id source = one_in(2) ? some_tensor() : vector(one_in(2) ? end : 1 + below(20));
  return draft_.add(Take{axis}, {x, clamped(source, one_in(2) ? 0 : -end, end - 1)});
}

Id Formulas::taken_along(Id x) {
  const int axis = some_axis(x);
  const std::int64_t end = length(x, axis);
  const std::size_t rank = draft_.type(x).shape.size();
  const Id like = find([&](const Shape& shape) { return shape.size() == rank; }, x);
  const Id indices = one_in(2) ? clamped(like, -end, end - 1)
                               : draft_.add(TopK{1 + below(end), {axis}, true}, {like});
  return draft_.add(TakeAlongAxis{axis}, {x, indices});
}

Id Formulas::created(Id x) {
  const TensorType type{one_in(2) ? some_dtype() : draft_.type(x).dtype, draft_.type(x).shape};
  const std::int64_t last = length(x, -1);
  const auto made = [&] {
    if (one_in(6)) return draft_.add(Random{Distribution::kUniform, type, random_()}, {});
    if (one_in(3)) return draft_.add(Full{type}, {partner(x)});
    if (one_in(2)) return draft_.add(Eye{{type.dtype, {length(x, 0), last}}, below(5) - 2}, {});
    const std::int64_t step = one_in(3) ? -1 : 1 + below(2);
    const Id start = one_in(4) ? draft_.number(3.0) : draft_.number(std::int64_t{3});
    return draft_.add(Arange{type.dtype},
                      {start, draft_.number(3 + last * step), draft_.number(step)});
  }();
  return draft_.is_exact(made) && one_in(2) ? applied(made, x) : made;
}

Id Formulas::reduced(Id x) {
  Axes axes = shuffled_axes(x);
  axes.resize(below(std::ssize(axes) + 1));
  Reduction reduction{static_cast<ReduceOp>(1 + below(kReductions)), {axes, one_in(2)}};
  if (reduction.op == ReduceOp::kVar || reduction.op == ReduceOp::kStd) {
    reduction.options.ddof = below(2);
  }
  return draft_.add(reduction, {x});
}

Id Formulas::ranked(Id x) {
  const int axis = some_axis(x);
  const std::int64_t most = length(x, axis);
  TopK top{
      one_in(4) ? below(most + 1) : std::min(1 + below(4), most), {axis, one_in(2)}, one_in(2)};
  const Id first = draft_.add(top, {x});
  if (one_in(2)) return first;
  top.indices = !top.indices;
  return draft_.add(kAdd, {first, draft_.add(top, {x})});
}

Id Formulas::summed_by_label(Id x) {
  const std::int64_t segments = 1 + below(one_in(3) ? 40 : 6);
  return draft_.add(SegmentSum{segments}, {x, clamped(vector(length(x, 0)), 0, segments - 1)});
}

Id Formulas::product(Id x) {
  MatMulOptions options{one_in(2), one_in(2)};
  if (one_in(5)) options.out_dtype = one_in(2) ? DType::kInt32 : DType::kFloat32;
  for (int attempt = 0; attempt < 4; ++attempt) {
    std::vector<Id> operands{x, some_tensor()};
    std::ranges::shuffle(operands, random_);
    if (const Id made = draft_.add(options, operands); made != kRefused) return made;
  }
  return draft_.add(MatMulOptions{options.transpose_a, !options.transpose_a}, {x, x});
}

Id Formulas::layer(Id x) {
  x = product(x);
  draft_.hide(x);
  const TensorType type = draft_.type(x);
  if (!one_in(4)) {
    Id bias = vector(length(x, -1));
    if (draft_.type(bias).dtype != type.dtype) bias = draft_.add(Cast{type.dtype}, {bias});
    x = draft_.add(kAdd, one_in(2) ? std::vector{x, bias} : std::vector{bias, x});
  }
  return one_in(4) ? x : draft_.add(kMaximum, {x, draft_.number(below(2))});
}

Id Formulas::search(Id x) {
  x = one_in(4) ? layer(x) : product(x);
  if (!one_in(4)) draft_.hide(x);
  if (one_in(2)) x = chain(x);
  return one_in(2) ? reduced(x) : ranked(x);
}

}  // namespace telemat::testing
