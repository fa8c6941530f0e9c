// Element types, and casts between them.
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

/// Truncates a float or a double to the nearest value that the integer type has. NaN gives 0.
template <class To, class From>
__forceinline__ To saturate(From x) {
  // The instructions saturate, but they differ in what they make of NaN.
  if (x != x) return 0;
  if constexpr (sizeof(To) == 8) {
    return kSame<From, float> ? __float2ll_rz(x) : __double2ll_rz(x);
  } else {
    constexpr bool kUnsigned = kSame<To, unsigned char>;
    constexpr int kMost = kUnsigned ? 255 : static_cast<int>((1U << (8 * sizeof(To) - 1)) - 1);
    constexpr int kLeast = kUnsigned ? 0 : -kMost - 1;
    const int whole = kSame<From, float> ? __float2int_rz(x) : __double2int_rz(x);
    return static_cast<To>(::min(::max(whole, kLeast), kMost));
  }
}

/// Its last bit is set if it is inexact, so that rounding it again is like rounding `x` once.
__forceinline__ float round_to_odd(long long x) {
  const float truncated = __ll2float_rz(x);
  return __uint_as_float(__float_as_uint(truncated) | (__float2ll_rz(truncated) != x ? 1 : 0));
}

/// An integer wraps to a narrower one, and a float saturates.
template <class To, class From>
__forceinline__ To cast(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kHalf<From>) {
    return cast<To>(static_cast<float>(x));
  } else if constexpr (kFloat<From> && !kFloat<To> && !kSame<To, bool>) {
    return saturate<To>(x);
  } else if constexpr (kHalf<To> && !kFloat<From>) {
    return static_cast<To>(sizeof(From) < 4 ? static_cast<float>(x) : round_to_odd(x));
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

}  // namespace telemat::cuda
