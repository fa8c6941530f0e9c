// The body of each node of a group. Their namespace keeps them apart from CUDA's own functions. A
// long body is not inlined, because the kernels repeat a group for every lane that they unroll.
#pragma once

#include "memory.cuh"
#include "philox.h"

namespace telemat::cuda::ops {

template <class T>
__forceinline__ Work<T> wide(T x) {
  return cast<Work<T>>(x);
}

/// Unlike `wide`, it keeps an integer's sign.
template <class T>
__forceinline__ auto ordered(T x) {
  return cast<If<kHalf<T>, float, T>>(x);
}

template <class W>
__noinline__ W raise(W base, W exponent) {
  if constexpr (kFloat<W>) {
    return ::pow(base, exponent);
  } else {
    W result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
      if ((exponent & 1) != 0) result *= base;
    }
    return result;
  }
}

template <class T>
__forceinline__ T power(T a, T b) {
  return cast<T>(wide(b) == 2 ? wide(a) * wide(a) : raise(wide(a), wide(b)));
}

template <class T>
__forceinline__ T abs(T a) {
  if constexpr (kFloat<T>) {
    return cast<T>(::fabs(wide(a)));
  } else if constexpr (kSame<T, bool> || kSame<T, unsigned char>) {
    return a;
  } else {
    return cast<T>(a < 0 ? -wide(a) : wide(a));
  }
}

// clang-format off
template <class T> __forceinline__ T add(T a, T b) { return cast<T>(wide(a) + wide(b)); }
template <class T> __forceinline__ T subtract(T a, T b) { return cast<T>(wide(a) - wide(b)); }
template <class T> __forceinline__ T multiply(T a, T b) { return cast<T>(wide(a) * wide(b)); }
template <class T> __forceinline__ T divide(T a, T b) { return cast<T>(wide(a) / wide(b)); }
template <class T> __forceinline__ T negative(T a) { return cast<T>(-wide(a)); }
template <class T> __forceinline__ T sqrt(T a) { return cast<T>(::sqrt(wide(a))); }
template <class T> __forceinline__ T exp(T a) { return cast<T>(expf(wide(a))); }
template <class T> __forceinline__ T log(T a) { return cast<T>(logf(wide(a))); }
template <class T> __forceinline__ T tanh(T a) { return cast<T>(tanhf(wide(a))); }
static __noinline__ double exp(double a) { return ::exp(a); }
static __noinline__ double log(double a) { return ::log(a); }
static __noinline__ double tanh(double a) { return ::tanh(a); }

template <class T> __forceinline__ bool equal(T a, T b) { return ordered(a) == ordered(b); }
template <class T> __forceinline__ bool not_equal(T a, T b) { return ordered(a) != ordered(b); }
template <class T> __forceinline__ bool less(T a, T b) { return ordered(a) < ordered(b); }
template <class T> __forceinline__ bool less_equal(T a, T b) { return ordered(a) <= ordered(b); }
template <class T> __forceinline__ bool greater(T a, T b) { return less(b, a); }
template <class T> __forceinline__ bool greater_equal(T a, T b) { return less_equal(b, a); }
template <class T> __forceinline__ bool isnan(T a) { return not_equal(a, a); }
__forceinline__ bool logical_and(bool a, bool b) { return a && b; }
__forceinline__ bool logical_or(bool a, bool b) { return a || b; }
__forceinline__ bool logical_not(bool a) { return !a; }

template <class T> __forceinline__ T where(bool first, T a, T b) { return first ? a : b; }
template <class T> __forceinline__ T maximum(T a, T b) { return where(less_equal(b, a) || isnan(a), a, b); }
template <class T> __forceinline__ T minimum(T a, T b) { return where(less_equal(a, b) || isnan(a), a, b); }
// clang-format on

/// `kDigits` is the number of significant bits in T.
template <class T, int kDigits>
__noinline__ T uniform(Index position, Index seed) {
  return cast<T>(philox::uniform(position, seed, kDigits));
}

template <class T>
__noinline__ T normal(Index position, Index seed) {
  constexpr double kTurn = 6.283185307179586;
  const philox::Polar polar = philox::polar(position, seed);
  return cast<T>(::sqrt(-2 * ::log(polar.radial)) * ::cos(kTurn * polar.turns));
}

/// `scalars` are the four of a Lookup.
template <class T>
__forceinline__ T lookup(const Stored<T>* table, Index index, const unsigned long long* scalars) {
  const Index length = scalars[0], first = scalars[1];
  // An index below `first` wraps to beyond any count.
  const auto place = static_cast<unsigned long long>(index < 0 ? index + length : index) - first;
  Pack<T, 1> element;
  element.load(table, place * scalars[3], place < scalars[2]);
  return element[0];
}

}  // namespace telemat::cuda::ops
