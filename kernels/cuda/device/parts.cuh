// The state of one part of a reduction, in a form that another launch can merge with the other
// parts'. Its size is what state_words says.
#pragma once

#include "reducers.cuh"

namespace telemat::cuda {

template <class Reducer, bool kShifted = Reducer::kNeedsFirst>
struct alignas(8) PartState {
  using State = typename Reducer::State;
  static constexpr bool kIndexed = requires(State s) { s.index; };
  static_assert(sizeof(State) <= (kIndexed ? 16 : 8));

  State state;

  /// An index among the part's elements becomes one among all.
  template <class T>
  static __forceinline__ PartState of(State state, T, const PartArguments& part) {
    if constexpr (kIndexed) {
      Index rest = state.index;
      state.index = part.offset;
      for (int axis = part.rank - 1; axis >= 0; --axis) {
        state.index += rest % part.lengths[axis] * part.strides[axis];
        rest /= part.lengths[axis];
      }
    }
    return {state};
  }

  __forceinline__ State after(const PartState&) const { return state; }
};

/// Each part has taken its own first element from all of its elements.
template <class Reducer>
struct alignas(32) PartState<Reducer, true> {
  using State = typename Reducer::State;
  using Real = decltype(State::mean);

  State state;
  Real first;

  template <class T>
  static __forceinline__ PartState of(State state, T first, const PartArguments&) {
    return {state, cast<Real>(first)};
  }

  /// The state as if the first element of `leader` had been taken instead.
  __forceinline__ State after(const PartState& leader) const {
    return {state.mean + (first - leader.first), state.squares, state.count};
  }
};

}  // namespace telemat::cuda
