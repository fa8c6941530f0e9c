#include "tests/simulated/lopsided.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

namespace telemat::testing {
namespace {

class LopsidedMaker {
 public:
  LopsidedMaker(std::uint64_t seed, int bits) : random_(seed), bits_(bits) {}

  Lopsided any() {
    const std::size_t kind = below(8);
    if (kind < 2) return reduction();
    if (kind < 4) return product();
    if (kind == 4) return ranking();
    return kind == 5 ? segment_sum() : (kind == 6 ? map() : take());
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }

  /// Often one axis takes nearly all the bits.
  Shape shape(std::size_t rank, int bits) {
    Shape lengths(rank);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const int most = one_in(2) ? std::min(bits, 3) : bits;
      const int own = axis + 1 == rank ? bits : static_cast<int>(below(most + 1));
      bits -= own;
      lengths[axis] = (std::int64_t{1} << own) + static_cast<std::int64_t>(own > 1 ? below(3) : 0);
    }
    for (std::size_t axis = 1; axis < rank; ++axis)
      std::swap(lengths[axis], lengths[below(axis + 1)]);
    return lengths;
  }

  /// A tensor, and the node that transposes it.
  Lopsided permuted() {
    Transpose how{Axes(1 + below(3))};
    std::iota(how.axes.begin(), how.axes.end(), 0);
    if (one_in(2)) std::swap(how.axes.front(), how.axes[below(how.axes.size())]);
    return {{{dtype_, shape(how.axes.size(), bits_)}}, {{how, {0}}}};
  }

  Lopsided reduction() {
    Lopsided made = permuted();
    constexpr std::array kOps{ReduceOp::kSum, ReduceOp::kMean,   ReduceOp::kMin,
                              ReduceOp::kVar, ReduceOp::kArgMin, ReduceOp::kArgMax,
                              ReduceOp::kAny, ReduceOp::kNorm};
    Reduction how{kOps.at(below(kOps.size()))};
    how.options.ddof = how.op == ReduceOp::kVar ? below(2) : 0;
    for (int axis = 0; axis < std::ssize(made.inputs[0].shape); ++axis) {
      if (one_in(2)) how.options.axes.push_back(axis);
    }
    made.nodes.push_back({how, {1}});
    return made;
  }

  Lopsided ranking() {
    Lopsided made = permuted();
    const Axes& axes = std::get<Transpose>(made.nodes[0].operation).axes;
    const std::size_t axis = below(axes.size());
    const std::int64_t k = std::min<std::int64_t>(made.inputs[0].shape[axes[axis]], 1 + below(9));
    made.nodes.push_back({TopK{k, {static_cast<int>(axis), one_in(2)}, one_in(2)}, {1}});
    return made;
  }

  Lopsided map() {
    Lopsided made = permuted();
    made.nodes.push_back({ElementwiseOp::kMultiply, {1, 1}});
    return made;
  }

  Lopsided product() {
    Shape space = shape(4, bits_);
    // Three long axes make far more work than their matrices have elements.
    if (one_in(4)) space = {1, 1 << (bits_ / 2 - 1), 1 << (bits_ / 2), (1 << (bits_ / 2)) + 1};
    const auto [batch, m, n, k] = std::tuple{space[0], space[1], space[2], space[3]};
    const MatMulOptions how{one_in(2), one_in(2)};
    Lopsided made{{{dtype_, how.transpose_a ? Shape{batch, k, m} : Shape{batch, m, k}},
                   {dtype_, how.transpose_b ? Shape{n, k} : Shape{k, n}},
                   {dtype_, {n}}},
                  {{how, {0, 1}}}};
    if (one_in(2)) made.inputs[1].shape.insert(made.inputs[1].shape.begin(), batch);
    if (one_in(2)) made.nodes.push_back({ElementwiseOp::kAdd, {3, 2}});
    return made;
  }

  Lopsided segment_sum() {
    const Shape rows = shape(2, bits_);
    const std::int64_t most =
        std::clamp<std::int64_t>((std::int64_t{1} << bits_) / rows[1], 1, INT32_MAX);
    const std::int64_t segments = one_in(2) ? most : std::min<std::int64_t>(most, 1 + below(20));
    const std::int64_t count = one_in(4) ? std::min<std::int64_t>(rows[0], 5) : rows[0];
    return {{{dtype_, {count, rows[1]}}, {DType::kInt32, {count}}},
            {{SegmentSum{segments}, {0, 1}}},
            segments};
  }

  Lopsided take() {
    const Shape result = shape(2, bits_);
    return {{{dtype_, {7, result[1]}}, {DType::kInt32, {result[0]}}}, {{Take{}, {0, 1}}}, 7};
  }

  std::mt19937_64 random_;
  int bits_;
  DType dtype_ = static_cast<DType>(1 + below(10));
};

}  // namespace

Lopsided lopsided(std::uint64_t seed, int bits) { return LopsidedMaker(seed, bits).any(); }

}  // namespace telemat::testing
