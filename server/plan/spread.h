// Tensors and work that are cut along one axis, with a part on each of several devices.
#pragma once

#include <functional>
#include <vector>

#include "server/plan/builder.h"

namespace telemat {

struct Part {
  std::size_t device = 0;
  Tile range{};  ///< Along the axis that is cut.
  bool operator==(const Part&) const = default;
};

/// How an index space is dealt to devices. With one part, it is not cut at all.
struct Split {
  std::size_t axis = 0;
  std::vector<Part> parts;

  static Split none(const Shape& shape, std::size_t device);
  /// Along an axis that is longer than 1.
  static Split even(const Shape& shape, std::size_t axis, const std::vector<std::size_t>& devices);

  bool operator==(const Split&) const = default;
  bool is_cut() const { return parts.size() > 1; }
  std::vector<std::size_t> devices() const;
  Box box(const Shape& shape, std::size_t part) const;
  /// The part's box in pieces of about a panel, if each index of `shape` takes `each_bytes`.
  /// Each is one run of the part, if that is laid out with `axis` outermost.
  std::vector<Box> panels(PlanBuilder& plan, const Shape& shape, std::size_t part,
                          std::size_t each_bytes) const;
};

/// A value of a program. One that is on the server is cut by rows or not at all, but a transpose
/// or a product can leave one cut along any axis. Parts of a concatenation share devices. An
/// empty one is never cut.
struct Spread {
  TensorType type;
  Split split;
  std::vector<View> views;  ///< By part.

  /// From views that follow one another along axis 0.
  static Spread of_rows(const PlanBuilder& plan, const TensorType& type, std::vector<View> views);
  /// New buffers, each with its axes in `order` in memory. Each element is the first of
  /// `words` that follow one another.
  static Spread allocate(PlanBuilder& plan, const TensorType& type, const Split& split,
                         const AxisList& order, std::int64_t words = 1);
  /// A tensor that nothing writes: one that is empty, or part of a plan that has been refused.
  static Spread placeholder(PlanBuilder& plan, const TensorType& type);

  bool operator==(const Spread&) const = default;
  Box box(std::size_t part) const { return split.box(type.shape, part); }
};

/// An axis of length 1, to `rearranged`.
inline constexpr std::size_t kNewAxis = SIZE_MAX;

/// The same elements with `axes[i]` as axis i. Those left out must have length 1.
Spread rearranged(Spread tensor, const AxisList& axes);

/// The first axis that is longer than 1, or else 0.
std::size_t first_long_axis(const Shape& shape);

/// The axis along which a view's longest runs of bytes follow one another, if it has `shape`.
std::size_t outermost_long_axis(const View& view, const Shape& shape);

/// One device's share of an operation. `begin(round)` adds the steps that bring a round's operands,
/// and returns what adds the steps that use them.
struct Work {
  using Rest = std::function<void()>;
  std::size_t rounds = 1;
  std::function<Rest(std::size_t round)> begin;
};

/// Adds the devices' work round by round. Each round's copies come before the launches of the
/// round before, so that the two overlap.
void interleave(PlanBuilder& plan, const std::vector<Work>& shares);

}  // namespace telemat
