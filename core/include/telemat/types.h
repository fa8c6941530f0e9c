// Element types, shapes and the options of operations: plain values that client and server share.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "telemat/half.h"

namespace telemat {

// The enumerators in this file have the protocol's numbers.

enum class DType : std::uint8_t {
  kBool = 1,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

enum class ReduceOp : std::uint8_t {
  kSum = 1,
  kProd,
  kMean,
  kMin,
  kMax,
  kArgMin,
  kArgMax,
  kVar,
  kStd,
  kSumSquares,
  kNorm,
  kAll,
  kAny,
};

/// The arithmetic of a float32 product. It has no effect on other types.
enum class Precision : std::uint8_t {
  kFull = 1,  ///< As accurate as SGEMM.
  kNative,    ///< IEEE float32 arithmetic.
  kTf32,      ///< The operands may be cut to 11 significant bits.
  kFast,      ///< The operands may be cut to 22 significant bits.
};

using Shape = std::vector<std::int64_t>;
using Axes = std::vector<int>;

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape{};

  std::int64_t elements() const;
  std::size_t size_bytes() const;
  auto operator<=>(const TensorType&) const = default;
};

struct MatMulOptions {
  bool transpose_a = false;  ///< Swap the last two axes first. No effect on a vector.
  bool transpose_b = false;
  std::optional<DType> out_dtype{};  ///< int32 from int8; float32 from float16 or bfloat16.
  Precision precision = Precision::kFull;
  auto operator<=>(const MatMulOptions&) const = default;
};

struct ReduceOptions {
  Axes axes{};  ///< Negative axes count from the end. Empty means all.
  bool keepdims = false;
  std::uint32_t ddof = 0;  ///< For var and std: the divisor is the count less this.
  auto operator<=>(const ReduceOptions&) const = default;
};

struct TopKOptions {
  int axis = -1;
  bool smallest = false;  ///< The least elements, in ascending order.
  auto operator<=>(const TopKOptions&) const = default;
};

/// Python's `start:stop:step` along one axis. Negative ends count from the back, and ends beyond
/// the axis are clipped to it.
struct Range {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
  auto operator<=>(const Range&) const = default;
};

/// The rows of a tensor that one device holds. A tensor with no axes counts as one row.
struct Shard {
  std::uint32_t device = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  bool operator==(const Shard&) const = default;
};

/// A tensor on the server. A leased one has no name and generation 0.
struct TensorInfo {
  std::string name{};
  std::uint64_t generation = 0;
  TensorType type{};
  std::vector<Shard> shards{};  ///< In order of rows; one unless the tensor is sharded.
  bool durable = false;         ///< It survives a restart, and has no shards until it is loaded.
};

/// Where and how a job ran. Transfer and compute times are the busiest device's, by its events.
struct JobReport {
  std::uint32_t device = 0;  ///< The one that it was placed on, which does what is not sharded.
  double queue_seconds = 0;
  double transfer_seconds = 0;
  double compute_seconds = 0;
  std::vector<std::string> methods{};    ///< The kinds of kernel used, such as "cublaslt".
  std::vector<std::uint32_t> devices{};  ///< All that ran a step of it.
  std::uint64_t peer_bytes = 0;          ///< Copied from one device to another.
  std::uint32_t merged_jobs = 1;         ///< Those that ran as one, and share the device times.
  bool plan_reused = false;              ///< Its plan was made for an earlier job.
};

std::size_t size_of(DType dtype);
bool is_float(DType dtype);

/// Names as NumPy spells them: "float32", "argmax", "sum_squares", "tf32".
std::string_view name_of(DType dtype);
std::string_view name_of(ReduceOp op);
std::string_view name_of(Precision precision);
std::optional<DType> parse_dtype(std::string_view name);
std::optional<ReduceOp> parse_reduce_op(std::string_view name);
std::optional<Precision> parse_precision(std::string_view name);

/// Such as "float32[2, 3]".
std::string to_string(const TensorType& type);

// clang-format off
template <class T> struct DTypeOf;
template <> struct DTypeOf<bool> { static constexpr DType value = DType::kBool; };
template <> struct DTypeOf<std::uint8_t> { static constexpr DType value = DType::kUInt8; };
template <> struct DTypeOf<std::int8_t> { static constexpr DType value = DType::kInt8; };
template <> struct DTypeOf<std::int16_t> { static constexpr DType value = DType::kInt16; };
template <> struct DTypeOf<std::int32_t> { static constexpr DType value = DType::kInt32; };
template <> struct DTypeOf<std::int64_t> { static constexpr DType value = DType::kInt64; };
template <> struct DTypeOf<Float16> { static constexpr DType value = DType::kFloat16; };
template <> struct DTypeOf<BFloat16> { static constexpr DType value = DType::kBFloat16; };
template <> struct DTypeOf<float> { static constexpr DType value = DType::kFloat32; };
template <> struct DTypeOf<double> { static constexpr DType value = DType::kFloat64; };
// clang-format on

/// One of the ten C++ types that a tensor can hold, const or not.
template <class T>
concept Element = requires { DTypeOf<std::remove_const_t<T>>::value; };

template <Element T>
inline constexpr DType dtype_of = DTypeOf<std::remove_const_t<T>>::value;

/// Calls `visitor` with a value-initialized element of the C++ type of `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visitor(bool{});
    case DType::kUInt8: return visitor(std::uint8_t{});
    case DType::kInt8: return visitor(std::int8_t{});
    case DType::kInt16: return visitor(std::int16_t{});
    case DType::kInt32: return visitor(std::int32_t{});
    case DType::kInt64: return visitor(std::int64_t{});
    case DType::kFloat16: return visitor(Float16{});
    case DType::kBFloat16: return visitor(BFloat16{});
    case DType::kFloat32: return visitor(float{});
    case DType::kFloat64: break;
  }
  // clang-format on
  return visitor(double{});
}

}  // namespace telemat
