// What a reduction knows of some of an output's elements, and how that becomes the result. With
// elements read as T, which is double or int64, the state is a T for min and max, a Found<T> for
// argmin and argmax, Moments for var and std, and otherwise a Total<T>.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/launch.h"
#include "kernels/cpu/elements.h"

namespace telemat::cpu {

inline constexpr std::int64_t kWidth = 256;  ///< Outputs computed together.

template <class T>
using Row = std::array<T, kWidth>;

/// Whether T is double.
inline bool folds_reals(ReduceOp op, DType element) {
  return is_float(element) || is_float(result_dtype(op, element));
}

/// Unsigned for integers, so that it wraps.
template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

template <class T>
struct Found {
  T value;
  std::int64_t index;
};

/// NaN is more extreme than any number, and a tie goes to the lower index.
template <class T, class Better>
bool beats(const Found<T>& a, const Found<T>& b, Better better) {
  if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(a.value);
  return better(a.value, b.value) || (!better(b.value, a.value) && a.index < b.index);
}

/// The mean is centre + excess. They stay apart, so that a large common offset costs no digits.
struct Moments {
  double centre, excess;
  double squares;  ///< Of the deviations from the mean.
  double count;

  /// From the sums of the deviations from `centre`, and of their squares.
  static Moments about(double centre, double sum, double squares, double count) {
    const double excess = sum / count;
    if (!std::isfinite(squares)) return {centre, excess, squares, count};
    return {centre, excess, std::max(squares - sum * excess, 0.0), count};
  }

  /// The pairwise update of Chan, Golub and LeVeque.
  Moments merged(const Moments& other) const {
    const double distance = (other.centre - centre) + (other.excess - excess);
    const double move = distance * (other.count / (count + other.count));
    return {centre, excess + move, squares + other.squares + distance * move * count,
            count + other.count};
  }
};

static_assert(sizeof(Moments) == 8 * state_words(ReduceOp::kVar) &&
              sizeof(Found<double>) == 8 * state_words(ReduceOp::kArgMax));

/// Writes the results of at most kWidth states as `dtype`.
template <class State>
void finish(std::span<const State> states, ReduceOp op, double divisor, DType dtype,
            std::byte* out) {
  const auto result = [&](const State& state) {
    if constexpr (std::is_same_v<State, Moments>) {
      const double variance = state.squares / divisor;
      return op == ReduceOp::kStd ? std::sqrt(variance) : variance;
    } else if constexpr (std::is_same_v<State, double>) {
      if (op == ReduceOp::kMean) return state / divisor;
      return op == ReduceOp::kNorm ? std::sqrt(state) : state;
    } else if constexpr (std::is_integral_v<State>) {
      return static_cast<std::int64_t>(state);
    } else {
      return state.index;
    }
  };
  using Result = decltype(result(states[0]));
  Row<Result> row{};
  std::ranges::transform(states, row.begin(), result);
  convert(dtype_of<Result>, reinterpret_cast<const std::byte*>(row.data()), 1, dtype, out,
          std::ssize(states));
}

}  // namespace telemat::cpu
