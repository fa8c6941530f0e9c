// Element types, casts, and the body of each elementwise operation.
#pragma once

namespace telemat::cuda {

// clang-format off
template <bool kCondition, class A, class B> struct Choose { using Type = A; };
template <class A, class B> struct Choose<false, A, B> { using Type = B; };
template <bool kCondition, class A, class B> using If = typename Choose<kCondition, A, B>::Type;

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;
// clang-format on

/// __half and __nv_bfloat16, whose headers are included only by the kernels that need them.
template <class T>
constexpr bool kHalf = __is_class(T);

template <class T>
constexpr bool kFloat = kHalf<T> || kSame<T, float> || kSame<T, double>;

/// A bool in a tensor may be any byte, which a C++ bool may not.
template <class T>
using Stored = If<kSame<T, bool>, unsigned char, T>;

/// The type in which arithmetic on T is done: unsigned, so that it wraps, or at least float.
template <class T>
using Work = If<kFloat<T>, If<sizeof(T) == 8, double, float>,
                If<sizeof(T) == 8, unsigned long long, unsigned>>;

/// For promotions, and for rounding or wrapping a result to its dtype.
template <class To, class From>
__forceinline__ To cast(From x) {
  static_assert(!kFloat<From> || kFloat<To> || kSame<To, bool>, "this cast must saturate");
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kHalf<From> || (kHalf<To> && !kSame<From, double>)) {
    return static_cast<To>(static_cast<float>(x));
  } else {
    return static_cast<To>(x);
  }
}

template <class T>
__forceinline__ T from_bits(unsigned long long bits) {
  Stored<T> stored;
  memcpy(&stored, &bits, sizeof stored);
  return static_cast<T>(stored);
}

template <class T>
__forceinline__ T add(T a, T b) {
  return cast<T>(cast<Work<T>>(a) + cast<Work<T>>(b));
}

}  // namespace telemat::cuda
