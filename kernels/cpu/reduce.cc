#include "kernels/cpu/reduce.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/states.h"

namespace telemat::cpu {
namespace {

constexpr std::int64_t kLeafRun = 16;  // Elements merged in sequence at a leaf of the tree.

/// Folds the reduced axes for one run of outputs. `lift(x, index, output)` makes a state of one
/// element, and `merge(a, b)` joins the states of two neighbouring ranges.
class Folder {
 public:
  Folder(const Launch& launch, const ReduceKernel& kernel, const LaunchBuffers& buffers)
      : kept_{0, kernel.kept_axes},
        reduced_{kernel.kept_axes, launch.shape.size()},
        outputs_(kept_.count(launch.shape)),
        length_(reduced_.count(launch.shape)),
        across_(outputs_ >= 8 && (length_ < 32 || outputs_are_closer(launch, kept_))),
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
  /// Whether neighbouring outputs read elements that lie closer than those of one output do.
  static bool outputs_are_closer(const Launch& launch, AxisRange kept) {
    const Layout* input = leading_input(launch);
    return input != nullptr &&
           std::abs(input->strides[kept.last - 1]) < std::abs(input->strides.back());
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

/// The first extreme element, where NaN is more extreme than any number.
template <class T, class Better>
Row<Found<T>> search(Folder& folder, Better better) {
  return folder.fold<T>(
      [](T x, std::int64_t index, auto) { return Found<T>{x, index}; },
      [=](const Found<T>& a, const Found<T>& b) { return beats(b, a, better) ? b : a; });
}

/// Two passes: one for the mean, and one for the deviations from it.
Row<Moments> moments(Folder& folder) {
  const auto count = static_cast<double>(folder.length());
  Row<double> centres = folder.fold<double>([](double x, auto, auto) { return x; }, std::plus<>{});
  for (double& sum : centres) sum /= count;
  using Sums = std::array<double, 2>;
  const Row<Sums> sums = folder.fold<double>(
      [&](double x, auto, std::int64_t i) {
        const double deviation = x - centres[i];
        return Sums{deviation, deviation * deviation};
      },
      [](const Sums& a, const Sums& b) { return Sums{a[0] + b[0], a[1] + b[1]}; });
  Row<Moments> states;
  for (std::int64_t i = 0; i < kWidth; ++i) {
    states[i] = Moments::about(centres[i], sums[i][0], sums[i][1], count);
  }
  return states;
}

/// Calls `emit` with a row of the states that states.h gives for `op`.
template <class T, class Emit>
void fold_states(Folder& folder, ReduceOp op, Emit emit) {
  const auto same = [](T x, auto, auto) { return static_cast<Total<T>>(x); };
  const auto square = [](T x, auto, auto) { return static_cast<Total<T>>(x) * x; };
  const auto nonzero = [](T x, auto, auto) { return static_cast<Total<T>>(x != 0); };
  const auto emit_values = [&](const Row<Found<T>>& found) {
    Row<T> values;
    std::ranges::transform(found, values.begin(), &Found<T>::value);
    emit(values);
  };
  switch (op) {
    case ReduceOp::kSum:
    case ReduceOp::kMean:
      return emit(folder.fold<T>(same, std::plus<>{}));
    case ReduceOp::kProd:
      return emit(folder.fold<T>(same, std::multiplies<>{}));
    case ReduceOp::kSumSquares:
    case ReduceOp::kNorm:
      return emit(folder.fold<T>(square, std::plus<>{}));
    case ReduceOp::kVar:
    case ReduceOp::kStd:
      return emit(moments(folder));
    case ReduceOp::kMin:
      return emit_values(search<T>(folder, std::less<>{}));
    case ReduceOp::kMax:
      return emit_values(search<T>(folder, std::greater<>{}));
    case ReduceOp::kArgMin:
      return emit(search<T>(folder, std::less<>{}));
    case ReduceOp::kArgMax:
      return emit(search<T>(folder, std::greater<>{}));
    case ReduceOp::kAll:
      return emit(folder.fold<T>(nonzero, std::multiplies<>{}));
    case ReduceOp::kAny:
      return emit(folder.fold<T>(nonzero, std::plus<>{}));
  }
}

template <class State>
void write_parts(std::span<const State> states, const ReducePart& part, std::byte* out) {
  for (State state : states) {
    if constexpr (requires { state.index; }) {
      state.index = part.offset + offset_of(state.index, part.lengths, part.strides);
    }
    std::memcpy(out, &state, sizeof state);
    out += sizeof state;
  }
}

}  // namespace

void run_reduce(const Launch& launch, const ReduceKernel& kernel, const LaunchBuffers& buffers) {
  Folder folder(launch, kernel, buffers);
  const auto divisor =
      static_cast<double>(std::max<std::int64_t>(folder.length() - kernel.ddof, 0));
  for (std::int64_t first = 0; first < folder.outputs(); first += kWidth) {
    const std::int64_t width = std::min(kWidth, folder.outputs() - first);
    folder.select(first, width);
    std::byte* out =
        buffers.output + (launch.output.offset + first) * launch.output.element_bytes();
    const auto emit = [&]<class State>(const Row<State>& row) {
      const std::span<const State> states(row.data(), width);
      if (kernel.part) return write_parts(states, *kernel.part, out);
      finish(states, kernel.op, divisor, launch.output.dtype, out);
    };
    if (folds_reals(kernel.op, kernel.group.dtype())) {
      fold_states<double>(folder, kernel.op, emit);
    } else {
      fold_states<std::int64_t>(folder, kernel.op, emit);
    }
  }
}

}  // namespace telemat::cpu
