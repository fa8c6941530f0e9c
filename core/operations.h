// The operations that a program can hold, and the table of their properties.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/promotion.h"
#include "telemat/types.h"

namespace telemat {

/// Numbered as in the protocol.
enum class ElementwiseOp : std::uint8_t {
  kAdd = 1,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kNegative,
  kAbs,
  kSqrt,
  kExp,
  kLog,
  kTanh,
  kMaximum,
  kMinimum,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kLogicalAnd,
  kLogicalOr,
  kLogicalNot,
  kIsNan,
  kWhere,
};

/// How an elementwise operation's dtypes follow from the one in which its operands meet.
enum class Typing : std::uint8_t {
  kSame,
  kNoBool,     ///< The same, but bool is refused.
  kPower,      ///< bool becomes int8.
  kQuotient,   ///< All but floats become float64.
  kReal,       ///< All but floats become the narrowest float that holds them.
  kPredicate,  ///< The result is bool.
  kLogical,    ///< The operands and the result are bool.
  kSelection,  ///< The first operand is bool, and takes no part in promotion.
};

struct ElementwiseInfo {
  ElementwiseOp op;
  const char* name;  ///< NumPy's. Also the name of its body in the CUDA kernels.
  std::size_t operands;
  Typing typing;
  int cost = 1;  ///< Roughly, in additions.
};

/// In the order of their numbers.
std::span<const ElementwiseInfo> elementwise_operations();
const ElementwiseInfo& info_of(ElementwiseOp op);

// program.proto says what each of these computes, and from which operands.

struct Reduction {
  ReduceOp op = ReduceOp::kSum;
  ReduceOptions options{};
  auto operator<=>(const Reduction&) const = default;
};

struct Transpose {
  Axes axes{};  ///< For each axis of the result, the operand's axis. Empty reverses them.
  auto operator<=>(const Transpose&) const = default;
};

struct Cast {
  DType dtype = DType::kFloat32;
  auto operator<=>(const Cast&) const = default;
};

struct Reshape {
  Shape shape{};  ///< One length may be -1.
  auto operator<=>(const Reshape&) const = default;
};

struct Slice {
  std::vector<Range> ranges{};  ///< For the first axes.
  auto operator<=>(const Slice&) const = default;
};

struct Broadcast {
  Shape shape{};
  auto operator<=>(const Broadcast&) const = default;
};

struct Concatenate {
  int axis = 0;
  auto operator<=>(const Concatenate&) const = default;
};

struct Take {
  int axis = 0;
  auto operator<=>(const Take&) const = default;
};

struct TakeAlongAxis {
  int axis = 0;
  auto operator<=>(const TakeAlongAxis&) const = default;
};

struct Full {
  TensorType type{};
  auto operator<=>(const Full&) const = default;
};

struct Eye {
  TensorType type{};
  std::int64_t diagonal = 0;
  auto operator<=>(const Eye&) const = default;
};

/// Its operands are three bare numbers: start, stop and step.
struct Arange {
  std::optional<DType> dtype{};
  auto operator<=>(const Arange&) const = default;
};

/// Numbered as in the protocol.
enum class Distribution : std::uint8_t { kUniform = 1, kNormal };

struct Random {
  Distribution distribution = Distribution::kUniform;
  TensorType type{};
  std::uint64_t seed = 0;
  auto operator<=>(const Random&) const = default;
};

struct TopK {
  std::int64_t k = 0;
  TopKOptions options{};
  bool indices = false;  ///< It gives the indices, and not the values.
  auto operator<=>(const TopK&) const = default;
};

struct SegmentSum {
  std::int64_t segments = 0;
  auto operator<=>(const SegmentSum&) const = default;
};

using Operation = std::variant<ElementwiseOp, MatMulOptions, Reduction, Transpose, Cast, Reshape,
                               Slice, Broadcast, Concatenate, Take, TakeAlongAxis, Full, Eye,
                               Arange, Random, TopK, SegmentSum>;

std::string operation_name(const Operation& operation);
/// Concatenate takes this many or more.
std::size_t operand_count(const Operation& operation);
std::vector<std::string> supported_operations();

/// Whether the result only shows its operand's elements in another arrangement.
bool is_view(const Operation& operation);

DType result_dtype(ReduceOp op, DType input);

/// Whether the reduction has no value over an empty axis.
bool needs_elements(ReduceOp op);

/// Builds one visitor from several lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace telemat
