#include "client/cli/values.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "core/operations.h"

namespace telemat::cli {
namespace {

template <class Convert>
auto one_or_several(const Value& value, Convert convert) {
  const Sequence* const sequence = value.as<Sequence>();
  const std::span<const Value> items = sequence ? sequence->items : std::span{&value, 1};
  std::vector<decltype(convert(value))> converted(items.size());
  std::ranges::transform(items, converted.begin(), convert);
  return converted;
}

/// The shape of a number or a regular nest of sequences of numbers, which it appends to `numbers`.
/// Nothing if there is anything else in it.
std::optional<Shape> gather(const Value& value, std::vector<Number>& numbers) {
  if (const Number* const number = value.as<Number>()) {
    numbers.push_back(*number);
    return Shape{};
  }
  const Sequence* const sequence = value.as<Sequence>();
  if (!sequence) return std::nullopt;
  Shape shape;
  for (const Value& item : sequence->items) {
    std::optional<Shape> inner = gather(item, numbers);
    if (!inner) return std::nullopt;
    if (&item != sequence->items.data() && *inner != shape) {
      throw ExpressionError(item.offset, "the items of a list must all have one shape");
    }
    shape = *std::move(inner);
  }
  shape.insert(shape.begin(), std::ssize(sequence->items));
  return shape;
}

DType dtype_for(const Number& number) {
  return std::visit([]<class T>(T) { return dtype_of<T>; }, number);
}

Tensor upload(const Client& client, const std::vector<Number>& numbers, const Shape& shape) {
  const auto widest = std::ranges::max_element(numbers, {}, &Number::index);
  const DType dtype = numbers.empty() ? DType::kFloat64 : dtype_for(*widest);
  const auto as = [&]<class T>(T) {
    std::vector<T> values(numbers.size());
    std::ranges::transform(numbers, values.begin(), number_as<T>);
    return client.upload_bytes(std::as_bytes(std::span{values}), {dtype, shape});
  };
  if (dtype == DType::kBool) return as(std::uint8_t{});
  return dtype == DType::kInt64 ? as(std::int64_t{}) : as(double{});
}

/// As Python's `int`, and then only if `dtype` holds it.
std::int64_t to_element(const Number& number, DType dtype, std::size_t offset) {
  const auto real = number_as<double>(number);
  const bool whole = !std::holds_alternative<double>(number) || (real >= -0x1p63 && real < 0x1p63);
  const auto integer = whole ? number_as<std::int64_t>(number) : 0;
  const auto holds = [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) return static_cast<T>(integer) == integer;
    return false;
  };
  if (whole && visit_dtype(dtype, holds)) return integer;
  const std::string text = whole ? absl::StrCat(integer) : absl::StrCat(real);
  throw ExpressionError(offset, text + " does not fit " + std::string(name_of(dtype)));
}

/// Makes an integer of `dtype` of each number in it, and casts each tensor.
Value with_integers(Value value, DType dtype) {
  if (const Number* const number = value.as<Number>()) {
    return {Number{to_element(*number, dtype, value.offset)}, value.offset};
  }
  if (const Tensor* const tensor = value.as<Tensor>())
    return {astype(*tensor, dtype), value.offset};
  if (auto* const sequence = std::get_if<Sequence>(&value.content)) {
    for (Value& item : sequence->items) item = with_integers(std::move(item), dtype);
  }
  return value;
}

}  // namespace

std::string kind_of(const Value& value) {
  constexpr std::array kNumbers{"a bool", "an integer", "a float"};
  constexpr std::array kSequences{"a tuple", "a list", "topk's pair of .values and .indices"};
  return std::visit(
      Overloaded{
          [](None) -> std::string { return "None"; },
          [](Ellipsis) -> std::string { return "an ellipsis"; },
          [&](const Number& number) -> std::string { return kNumbers.at(number.index()); },
          [](const std::string& text) { return "the string " + quote(text); },
          [](DType dtype) { return "the type " + std::string(name_of(dtype)); },
          [](const Range&) -> std::string { return "a slice"; },
          [&](const Sequence& sequence) -> std::string {
            return kSequences.at(static_cast<std::size_t>(sequence.kind));
          },
          [](const Tensor& tensor) { return "a tensor of " + to_string(tensor.type()); },
      },
      value.content);
}

ExpressionError mismatch(const Value& value, const std::string& wanted) {
  return {value.offset, absl::StrCat("expected ", wanted, ", but this is ", kind_of(value))};
}

std::vector<std::string> dtype_names() {
  std::vector<std::string> names{"int", "float"};
  for (int i = 1; !name_of(static_cast<DType>(i)).empty(); ++i) {
    names.emplace_back(name_of(static_cast<DType>(i)));
  }
  return names;
}

std::optional<DType> dtype_named(std::string_view name) {
  if (name == "int") return DType::kInt64;
  if (name == "float") return DType::kFloat64;
  return parse_dtype(name);
}

Number to_number(const Value& value) {
  if (!value.is<Number>()) throw mismatch(value, "a number");
  return *value.as<Number>();
}

std::int64_t to_integer(const Value& value) {
  const std::int64_t* const integer = std::get_if<std::int64_t>(value.as<Number>());
  if (!integer) throw mismatch(value, "an integer");
  return *integer;
}

bool to_flag(const Value& value) {
  if (!value.is<Number>() || std::holds_alternative<double>(*value.as<Number>())) {
    throw mismatch(value, "True or False");
  }
  return number_as<bool>(*value.as<Number>());
}

int to_axis(const Value& value) {
  const std::int64_t axis = to_integer(value);
  if (!std::in_range<int>(axis)) {
    throw ExpressionError(value.offset, absl::StrCat("axis ", axis, " is out of range"),
                          ExpressionError::Cause::kOperands);
  }
  return static_cast<int>(axis);
}

Axes to_axes(const Value& value) { return one_or_several(value, to_axis); }

Shape to_shape(const Value& value) { return one_or_several(value, to_integer); }

DType to_dtype(const Value& value) {
  if (const DType* const dtype = value.as<DType>()) return *dtype;
  const std::string* const name = value.as<std::string>();
  if (!name) throw mismatch(value, "a type such as float32");
  if (const std::optional<DType> dtype = dtype_named(*name)) return *dtype;
  throw ExpressionError(value.offset,
                        "there is no type " + quote(*name) + suggestion(*name, dtype_names()));
}

Tensor to_tensor(const Client& client, const Value& value) {
  if (const Tensor* const tensor = value.as<Tensor>()) return *tensor;
  std::vector<Number> numbers;
  if (const std::optional<Shape> shape = gather(value, numbers)) {
    return upload(client, numbers, *shape);
  }
  const Sequence* const sequence = value.as<Sequence>();
  if (!sequence || sequence->kind == Sequence::Kind::kTopK) throw mismatch(value, "a tensor");
  std::vector<Tensor> rows;
  rows.reserve(sequence->items.size());
  for (const Value& item : sequence->items) rows.push_back(expand_dims(to_tensor(client, item), 0));
  return concatenate(rows, 0);
}

Tensor to_tensor(const Client& client, const Value& value, DType dtype) {
  const bool integers = dtype != DType::kBool && !is_float(dtype);
  return astype(to_tensor(client, integers ? with_integers(value, dtype) : value), dtype);
}

Operand to_operand(const Client& client, const Value& value) {
  if (!value.is<Number>()) return to_tensor(client, value);
  return *value.as<Number>();
}

Tensor to_indices(const Client& client, const Value& value) {
  Tensor indices = to_tensor(client, value);
  const bool untyped = value.is<Sequence>() && indices.type().elements() == 0;
  return untyped ? astype(std::move(indices), DType::kInt64) : indices;
}

}  // namespace telemat::cli
