// The arithmetic of each reduction over elements of type T. A reducer has:
//   State, identity()   what is known of some of an output's elements, and of none
//   fold(x, run, first) the state of a few elements; `first` is the output's first element
//   merge(a, b)         the state of the elements of both, whichever come first
//   finish(s, divisor)  the result, before it is cast to the output's dtype
#pragma once

#include "arguments.cuh"
#include "elements.cuh"

namespace telemat::cuda::reducers {

/// Where the elements given to `fold` lie: `kAlong` neighbours at `first`, then at `first + step`.
template <int kAlong>
struct Run {
  Index first;
  int step;
  __forceinline__ Index index(int i) const { return first + (i / kAlong * step + i % kAlong); }
};

template <int kFirst, int kCount, class Leaf, class Merge>
__forceinline__ auto tree(Leaf leaf, Merge merge) {
  if constexpr (kCount == 1) {
    return leaf(kFirst);
  } else {
    constexpr int kLeft = kCount / 2;
    return merge(tree<kFirst, kLeft>(leaf, merge),
                 tree<kFirst + kLeft, kCount - kLeft>(leaf, merge));
  }
}

template <class T>
using Total = If<kFloat<T>, Work<T>, unsigned long long>;
template <class T>
using Real = If<kFloat<T>, Work<T>, double>;
template <class T>
using Ordered = If<kFloat<T>, Work<T>, If<sizeof(T) == 8, long long, int>>;

/// A reducer whose state is one number. `Self` gives `lift`, `merge` and `identity`.
template <class Self, class S>
struct Plain {
  using State = S;
  static constexpr bool kNeedsFirst = false;
  template <class T>
  static __forceinline__ S lift(T x) {
    return cast<S>(x);
  }
  template <class T, int kCount, class Where>
  static __forceinline__ S fold(const T (&x)[kCount], Where, T) {
    return tree<0, kCount>([&](int i) { return Self::lift(x[i]); },
                           [](S a, S b) { return Self::merge(a, b); });
  }
  static __forceinline__ S finish(S state, double) { return state; }
};

template <class S, bool kSquared = false>
struct Adding : Plain<Adding<S, kSquared>, S> {
  static __forceinline__ S identity() { return 0; }
  static __forceinline__ S merge(S a, S b) { return a + b; }
  template <class T>
  static __forceinline__ S lift(T x) {
    return kSquared ? cast<S>(x) * cast<S>(x) : cast<S>(x);
  }
};

template <class T>
using sum = Adding<Total<T>>;

template <class T>
using sum_squares = Adding<Total<T>, true>;

template <class T>
struct mean : Adding<Real<T>> {
  static __forceinline__ Real<T> finish(Real<T> total, double count) {
    return total / static_cast<Real<T>>(count);
  }
};

template <class T>
struct norm : Adding<Real<T>, true> {
  static __forceinline__ Real<T> finish(Real<T> total, double) { return sqrt(total); }
};

template <class T>
struct prod : Plain<prod<T>, Total<T>> {
  static __forceinline__ Total<T> identity() { return 1; }
  static __forceinline__ Total<T> merge(Total<T> a, Total<T> b) { return a * b; }
};

template <bool kAll>
struct Truth : Plain<Truth<kAll>, unsigned> {
  static __forceinline__ unsigned identity() { return kAll; }
  static __forceinline__ unsigned merge(unsigned a, unsigned b) { return kAll ? a & b : a | b; }
  template <class T>
  static __forceinline__ unsigned lift(T x) {
    return cast<bool>(x);
  }
};

template <class T>
using all = Truth<true>;
template <class T>
using any = Truth<false>;

/// The order of min or max, in which NaN beats every number.
template <class S, bool kMax>
struct Order {
  static __forceinline__ S worst() {
    if constexpr (kFloat<S>) {
      return __uint_as_float(kMax ? 0xff800000U : 0x7f800000U);
    } else {
      const Work<S> lowest = Work<S>{1} << (8 * sizeof(S) - 1);
      return static_cast<S>(kMax ? lowest : lowest - 1);
    }
  }
  static __forceinline__ bool beats(S a, S b) { return !(kMax ? a <= b : a >= b) && b == b; }
};

template <class S, bool kMax>
struct Extreme : Plain<Extreme<S, kMax>, S> {
  static __forceinline__ S identity() { return Order<S, kMax>::worst(); }
  static __forceinline__ S merge(S a, S b) { return Order<S, kMax>::beats(b, a) ? b : a; }
};

template <class T>
using min = Extreme<Ordered<T>, false>;
template <class T>
using max = Extreme<Ordered<T>, true>;

template <class S, bool kMax>
struct Search {
  struct State {
    Index index;
    S value;
  };
  static constexpr bool kNeedsFirst = false;
  using By = Order<S, kMax>;

  static __forceinline__ State identity() { return {~0ULL >> 1, By::worst()}; }
  template <class T, int kCount, class Where>
  static __forceinline__ State fold(const T (&x)[kCount], Where run, T) {
    S best = cast<S>(x[0]);
    int at = 0;
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
      const bool better = By::beats(cast<S>(x[i]), best);
      best = better ? cast<S>(x[i]) : best;
      at = better ? i : at;
    }
    return {run.index(at), best};
  }
  static __forceinline__ State merge(State a, State b) {
    const bool take_b =
        By::beats(b.value, a.value) | (!By::beats(a.value, b.value) & (b.index < a.index));
    return {take_b ? b.index : a.index, take_b ? b.value : a.value};
  }
  static __forceinline__ Index finish(State state, double) { return state.index; }
};

template <class T>
using argmin = Search<Ordered<T>, false>;
template <class T>
using argmax = Search<Ordered<T>, true>;

/// One pass, by the pairwise update of Chan, Golub and LeVeque. The output's first element is
/// taken from all of them, so that a large common offset costs no digits.
template <class S, bool kRoot>
struct Spread {
  struct State {
    S mean, squares, count;
  };
  static constexpr bool kNeedsFirst = true;

  static __forceinline__ State identity() { return {0, 0, 0}; }
  template <class T, int kCount, class Where>
  static __forceinline__ State fold(const T (&x)[kCount], Where, T first) {
    const auto plus = [](S a, S b) { return a + b; };
    const auto shifted = [&](int i) { return cast<S>(x[i]) - cast<S>(first); };
    const S centre = tree<0, kCount>(shifted, plus) * (S{1} / kCount);
    S squares = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const S deviation = shifted(i) - centre;
      squares = fma(deviation, deviation, squares);
    }
    return {centre, squares, kCount};
  }
  static __forceinline__ State merge(State a, State b) {
    const S count = a.count + b.count;
    const S distance = b.mean - a.mean;
    S share;
    if constexpr (kSame<S, float>) {
      share = __fdividef(b.count, fmaxf(count, 1));
    } else {
      share = b.count / fmax(count, S{1});
    }
    const S move = distance * share;
    return {a.mean + move, fma(distance * a.count, move, a.squares + b.squares), count};
  }
  static __forceinline__ S finish(State state, double divisor) {
    const S variance = state.squares / static_cast<S>(divisor);
    return kRoot ? sqrt(variance) : variance;
  }
};

template <class T>
using var = Spread<Real<T>, false>;
template <class T>
using std = Spread<Real<T>, true>;

}  // namespace telemat::cuda::reducers
