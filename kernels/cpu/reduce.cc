#include "kernels/cpu/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "kernels/cpu/elements.h"
#include "kernels/cpu/interpreter.h"

namespace telemat::cpu {
namespace {

constexpr std::int64_t kWidth = 256;   // Outputs computed together.
constexpr std::int64_t kLeafRun = 16;  // Elements merged in sequence at a leaf of the tree.

template <class T>
using Row = std::array<T, kWidth>;

/// Folds the reduced axes for one run of outputs. `lift(x, index, output)` makes a state of one
/// element, and `merge(a, b)` joins the states of two neighbouring ranges.
class Folder {
 public:
  Folder(const Launch& launch, const ReduceKernel& kernel, const LaunchBuffers& buffers)
      : kept_{0, kernel.kept_axes},
        reduced_{kernel.kept_axes, launch.shape.size()},
        outputs_(count(launch, kept_)),
        length_(count(launch, reduced_)),
        across_(outputs_ >= 8 && (length_ < 32 || launch.inputs[0].strides[kept_.last - 1] <
                                                      launch.inputs[0].strides[reduced_.last - 1])),
        interpreter_(launch, kernel.group, buffers, across_ ? kept_ : reduced_) {}

  std::int64_t outputs() const { return outputs_; }
  std::int64_t length() const { return length_; }

  void select(std::int64_t first, std::int64_t width) {
    first_ = first;
    width_ = width;
  }

  template <class T, class Lift, class Merge>
  auto fold(Lift lift, Merge merge) {
    Row<decltype(lift(T{}, 0, 0))> states{};
    if (across_) {
      fold_across<T>(0, length_, lift, merge, states);
      return states;
    }
    for (std::int64_t i = 0; i < width_; ++i) {
      interpreter_.move_to(kept_, first_ + i);
      const auto lift_here = [&](T x, std::int64_t index) { return lift(x, index, i); };
      states[i] = fold_along<T>(0, length_, nullptr, lift_here, merge);
    }
    return states;
  }

 private:
  static std::int64_t count(const Launch& launch, AxisRange axes) {
    const auto shape = axes.of(launch.shape);
    return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>{});
  }

  template <class T>
  const T* read(std::int64_t first, std::int64_t size) {
    return reinterpret_cast<const T*>(interpreter_.evaluate_as(dtype_of<T>, first, size));
  }

  /// One output. `values` holds the range once it is short enough to be one block.
  template <class T, class Lift, class Merge>
  auto fold_along(std::int64_t first, std::int64_t size, const T* values, Lift lift, Merge merge)
      -> decltype(lift(T{}, 0)) {
    if (values == nullptr && size <= kBlock) values = read<T>(first, size);
    if (size <= kLeafRun) {
      auto state = lift(values[0], first);
      for (std::int64_t i = 1; i < size; ++i) state = merge(state, lift(values[i], first + i));
      return state;
    }
    const std::int64_t half = size / 2;
    const auto left = fold_along<T>(first, half, values, lift, merge);
    const T* rest = values == nullptr ? nullptr : values + half;
    return merge(left, fold_along<T>(first + half, size - half, rest, lift, merge));
  }

  /// All the selected outputs at once, for when they lie side by side in memory.
  template <class T, class Lift, class Merge, class State>
  void fold_across(std::int64_t first, std::int64_t size, Lift lift, Merge merge, Row<State>& out) {
    if (size > kLeafRun) {
      Row<State> right;
      fold_across<T>(first, size / 2, lift, merge, out);
      fold_across<T>(first + size / 2, size - size / 2, lift, merge, right);
      for (std::int64_t i = 0; i < width_; ++i) out[i] = merge(out[i], right[i]);
      return;
    }
    for (std::int64_t index = first; index < first + size; ++index) {
      interpreter_.move_to(reduced_, index);
      const T* values = read<T>(first_, width_);
      for (std::int64_t i = 0; i < width_; ++i) {
        const State state = lift(values[i], index, i);
        out[i] = index == first ? state : merge(out[i], state);
      }
    }
  }

  AxisRange kept_, reduced_;
  std::int64_t outputs_, length_;
  bool across_;
  Interpreter interpreter_;
  std::int64_t first_ = 0, width_ = 0;
};

template <class T>
struct Found {
  T value;
  std::int64_t index;
};

/// The first extreme element, where NaN is more extreme than any number.
template <class T, class Better>
Row<Found<T>> search(Folder& folder, Better better) {
  return folder.fold<T>([](T x, std::int64_t index, auto) { return Found<T>{x, index}; },
                        [=](const Found<T>& a, const Found<T>& b) {
                          if (std::isnan(a.value)) return a;
                          return std::isnan(b.value) || better(b.value, a.value) ? b : a;
                        });
}

Row<double> moments(Folder& folder, const ReduceKernel& kernel) {
  Row<double> mean = folder.fold<double>([](double x, auto, auto) { return x; }, std::plus<>{});
  for (double& sum : mean) sum /= static_cast<double>(folder.length());
  if (kernel.op == ReduceOp::kMean) return mean;
  Row<double> spread = folder.fold<double>(
      [&](double x, auto, std::int64_t i) { return (x - mean[i]) * (x - mean[i]); }, std::plus<>{});
  const auto divisor =
      static_cast<double>(std::max<std::int64_t>(folder.length() - kernel.ddof, 0));
  for (double& x : spread) x = kernel.op == ReduceOp::kStd ? std::sqrt(x / divisor) : x / divisor;
  return spread;
}

/// T is double or int64. `emit` takes a row of double, int64 or bool.
template <class T, class Emit>
void reduce_run(Folder& folder, const ReduceKernel& kernel, Emit emit) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  const auto same = [](T x, auto, auto) { return static_cast<Wrapping>(x); };
  const auto square = [](T x, auto, auto) { return static_cast<Wrapping>(x) * x; };
  const auto nonzero = [](T x, auto, auto) { return x != 0; };
  const auto emit_each = [&](const auto& states, auto project) {
    Row<decltype(project(states[0]))> row;
    std::ranges::transform(states, row.begin(), project);
    emit(row);
  };
  const auto signed_again = [](Wrapping x) { return static_cast<T>(x); };
  const auto value = [](const Found<T>& found) { return found.value; };
  const auto index = [](const Found<T>& found) { return found.index; };
  switch (kernel.op) {
    case ReduceOp::kSum:
      return emit_each(folder.fold<T>(same, std::plus<>{}), signed_again);
    case ReduceOp::kProd:
      return emit_each(folder.fold<T>(same, std::multiplies<>{}), signed_again);
    case ReduceOp::kSumSquares:
      return emit_each(folder.fold<T>(square, std::plus<>{}), signed_again);
    case ReduceOp::kNorm:
      return emit_each(folder.fold<T>(square, std::plus<>{}), [](auto x) { return std::sqrt(x); });
    case ReduceOp::kMean:
    case ReduceOp::kVar:
    case ReduceOp::kStd:
      return emit(moments(folder, kernel));
    case ReduceOp::kMin:
      return emit_each(search<T>(folder, std::less<>{}), value);
    case ReduceOp::kMax:
      return emit_each(search<T>(folder, std::greater<>{}), value);
    case ReduceOp::kArgMin:
      return emit_each(search<T>(folder, std::less<>{}), index);
    case ReduceOp::kArgMax:
      return emit_each(search<T>(folder, std::greater<>{}), index);
    case ReduceOp::kAll:
      return emit(folder.fold<T>(nonzero, std::logical_and<>{}));
    case ReduceOp::kAny:
      return emit(folder.fold<T>(nonzero, std::logical_or<>{}));
  }
}

}  // namespace

void run_reduce(const Launch& launch, const ReduceKernel& kernel, const LaunchBuffers& buffers) {
  Folder folder(launch, kernel, buffers);
  const DType dtype = launch.output.dtype;
  for (std::int64_t first = 0; first < folder.outputs(); first += kWidth) {
    const std::int64_t width = std::min(kWidth, folder.outputs() - first);
    folder.select(first, width);
    const auto emit = [&]<class T>(const Row<T>& row) {
      convert(dtype_of<T>, reinterpret_cast<const std::byte*>(row.data()), 1, dtype,
              buffers.output + (launch.output.offset + first) * size_of(dtype), width);
    };
    if (is_float(kernel.group.dtype()) || is_float(dtype)) {
      reduce_run<double>(folder, kernel, emit);
    } else {
      reduce_run<std::int64_t>(folder, kernel, emit);
    }
  }
}

}  // namespace telemat::cpu
