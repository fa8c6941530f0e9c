// What the parts of an expression evaluate to. A conversion that cannot be made throws
// ExpressionError, pointing at the value.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "client/cli/expression_error.h"
#include "telemat/client.h"

namespace telemat::cli {

struct None {};
struct Ellipsis {};
struct Value;

struct Sequence {
  enum class Kind : std::uint8_t { kTuple, kList, kTopK };

  Kind kind = Kind::kTuple;
  std::vector<Value> items;  ///< topk's are its values and its indices.
};

using Content = std::variant<None, Ellipsis, Number, std::string, DType, Range, Sequence, Tensor>;

struct Value {
  Content content{};
  std::size_t offset = 0;

  /// Null if it holds something else.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&content);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(content);
  }
};

/// Such as "a float" or "a tensor of float32[2, 3]".
std::string kind_of(const Value& value);
ExpressionError mismatch(const Value& value, const std::string& wanted);

/// Every name of an element type: telemat's, and Python's `int` and `float`.
std::vector<std::string> dtype_names();
std::optional<DType> dtype_named(std::string_view name);

Number to_number(const Value& value);
std::int64_t to_integer(const Value& value);
bool to_flag(const Value& value);
int to_axis(const Value& value);
/// From one integer, or a tuple or list of them.
Axes to_axes(const Value& value);
Shape to_shape(const Value& value);
/// From a type or its name in quotes.
DType to_dtype(const Value& value);

/// As `numpy.asarray`: a number becomes a tensor with no axes, and a sequence is stacked.
Tensor to_tensor(const Client& client, const Value& value);
/// The same with a type, which must hold each number that is written out. Tensors are cast.
Tensor to_tensor(const Client& client, const Value& value, DType dtype);
/// The same, but a number stays bare.
Operand to_operand(const Client& client, const Value& value);
/// The same, but an empty sequence gives integers.
Tensor to_indices(const Client& client, const Value& value);

template <class To>
To number_as(const Number& number) {
  return std::visit([](auto held) { return static_cast<To>(held); }, number);
}

}  // namespace telemat::cli
